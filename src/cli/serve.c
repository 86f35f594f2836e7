#include "base/log.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/output.h"
#include "grid/address.h"
#include "http/json.h"
#include "http/server.h"

#include <stdio.h>
#include <string.h>

static void print_example(Core *core, const Server *server, upb_Arena *arena)
{
    List models = {0};
    catalog_list(core->catalog, arena, &models);
    if (!models.count) {
        puts("\nThere is no model yet. Fetch one:\n\n  berth pull "
             "HuggingFaceTB/SmolLM2-135M-Instruct");
        return;
    }
    berth_buffer name = {0};
    json_write(&name, json_text(berth_v1_Model_name(models.items[0])));
    /* The name goes inside a shell's single quotes. */
    berth_buffer quoted = {0};
    for (const char *letter = name.data; *letter; letter++) {
        berth_buffer_format(&quoted, *letter == '\'' ? "\\u%04x" : "%c", *letter);
    }
    puts("\nTry it:\n");
    print_line(
        "  curl %s/v1/chat/completions%s -d '{\"model\": %s, \"messages\": [{\"role\": \"user\", "
        "\"content\": \"What is the capital of France?\"}]}'",
        server_local_url(server),
        server_requires_key(server) ? " -H 'Authorization: Bearer KEY'" : "", quoted.data);
    berth_buffer_free(&quoted);
    berth_buffer_free(&name);
    list_free(&models);
}

static void announce(Core *core, const Server *server, upb_Arena *arena)
{
    for (size_t i = 0; server_url(server, i); i++) {
        print_line("Berth is listening on %s", server_url(server, i));
    }
    if (core->grid) {
        print_line("It is node '%.*s' of a grid, and takes other nodes on %s",
                   BERTH_TEXT_ARGS(berth_v1_Settings_name(core->settings)),
                   grid_address(core->grid));
    }
    if (server_key_is_generated(server)) {
        print_line("Other machines can reach it, so it needs this API key: %s", server_key(server));
    }
    if (trust_requires_key(core->trust)) {
        puts("Every request needs an API key; 'berth key ls' lists the named ones.");
    }
    print_example(core, server, arena);
    puts("");
    fflush(stdout);
}

static void on_signal(uv_signal_t *handle, int number)
{
    *(int *)handle->data = number;
    uv_stop(handle->loop);
}

static void serve_until_signal(uv_loop_t *loop, uv_signal_t signals[2])
{
    uv_run(loop, UV_RUN_DEFAULT);
    log_info("stopping");
    /* From here a second signal ends the process at once. */
    uv_close((uv_handle_t *)&signals[0], NULL);
    uv_close((uv_handle_t *)&signals[1], NULL);
}

static bool run(Invocation *invocation)
{
    log_set_level(BERTH_LOG_INFO);
    berth_v1_Settings_set_workers(invocation->settings, true);
    uv_loop_t *loop = uv_default_loop();
    Core *core = core_open(loop, invocation->settings, CORE_DAEMON, &invocation->error);
    if (!core) {
        return false;
    }
    Server *server = server_open(core, &invocation->error);
    uv_signal_t signals[2];
    int caught = 0;
    if (server) {
        for (size_t i = 0; i < COUNT_OF(signals); i++) {
            uv_signal_init(loop, &signals[i]);
            signals[i].data = &caught;
            uv_signal_start(&signals[i], on_signal, i ? SIGTERM : SIGINT);
        }
        daemon_advertise(server_local_url(server), server_command_key(server));
        announce(core, server, invocation->arena);
        core_start_preloading(core);
        serve_until_signal(loop, signals);
        server_stop_listening(server);
    }
    if (caught == SIGTERM) {
        core_drain(core, (Condition){server_is_sending, server});
    }
    core_stop(core);
    if (server) {
        server_close(server);
    }
    core_close(core);
    uv_run(loop, UV_RUN_DEFAULT);
    uv_loop_close(loop);
    return server != NULL;
}

static const Flag FLAGS[] = {
    {"listen", "HOST:PORT", "Where to listen (repeatable; default 127.0.0.1:7711)", true},
    {"api-key", "KEY", "Require this key; one is made if others can reach the address", true},
    {"allow-host", "NAME", "Accept this name in Host with no key (repeatable)", true},
    {"allow-origin", "URL", "Let this site's pages call with no key (repeatable)", true},
    {"name", "NODE", "This node's name (default: its name in the grid, or the machine's)", true},
    {"share-cpu", NULL, "Let the grid use models that run on this CPU", true},
    {"grid-listen", "HOST:PORT", "Where other nodes connect (default " USUAL_GRID_LISTEN ")", true},
    FLAG_NO_DISCOVERY,
    FLAG_MODELS,
    FLAG_PLUGINS,
    FLAG_DEVICE,
    FLAG_THREADS,
    FLAG_CONTEXT,
    {"max-loaded", "N", "Models in memory at once (default 4)", true},
    {"idle-seconds", "TIME", "Unload a model that is idle so long (default 15m; 0: never)", true},
    {"max-body-bytes", "SIZE", "Largest request body (default 64MiB)", true},
    {"max-nesting", "N", "Deepest JSON (default 64)", true},
    {"max-connections", "N", "Open connections (default 4096)", true},
    {"max-waiting", "N", "Waiting requests for one model (default 1024)", true},
    {"body-budget-bytes", "SIZE", "All buffered bodies together (default 512MiB)", true},
    {"keep-alive-seconds", "TIME", "Silence before a stream gets a comment (default 10s)", true},
    {"hang-seconds", "TIME", "Kill a worker that does not answer so long (default 5m)", true},
    {"peer-timeout-seconds", "TIME", "Give up on a node that is silent so long (default 5s)", true},
    {"drain-seconds", "TIME", "How long SIGTERM waits for open streams (default 30s)", true},
    FLAG_VERBOSE,
    {0},
};

const Command SERVE_COMMAND = {
    .name = "serve",
    .operands = "",
    .summary = "Serve the models over HTTP",
    .flags = FLAGS,
    .run = run,
};
