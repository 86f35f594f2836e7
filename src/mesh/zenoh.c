/* Each session holds the liveliness token berth/up/ID, and reads berth/to/ID/SENDER. */
#include "grid/mesh.h"

#include <berth/codec.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>
#include <zenoh.h>

/* Longer than any handshake: a close that runs out of time leaves the session half open. */
enum { CLOSE_PATIENCE_MS = 700000 };

typedef struct {
    char text[128];
} Name;

struct Mesh {
    z_owned_session_t session;
    z_owned_liveliness_token_t token;
    Name id;
    MeshHandlers handlers;
    atomic_uint holders; /* Its user, and each of Zenoh's closures. */
};

static Name name_of(const z_loaned_string_t *string)
{
    Name name;
    snprintf(name.text, sizeof name.text, "%.*s", (int)z_string_len(string), z_string_data(string));
    return name;
}

static Name sender_of(const z_loaned_sample_t *sample)
{
    z_view_string_t view;
    z_keyexpr_as_view_string(z_sample_keyexpr(sample), &view);
    Name key = name_of(z_loan(view));
    const char *slash = strrchr(key.text, '/');
    Name sender;
    snprintf(sender.text, sizeof sender.text, "%s", slash ? slash + 1 : "");
    return sender;
}

static void on_token(z_loaned_sample_t *sample, void *context)
{
    const Mesh *mesh = context;
    Name other = sender_of(sample);
    if (strcmp(other.text, mesh->id.text) != 0) {
        mesh->handlers.on_presence(mesh->handlers.owner, other.text,
                                   z_sample_kind(sample) == Z_SAMPLE_KIND_PUT);
    }
}

static void on_sample(z_loaned_sample_t *sample, void *context)
{
    const Mesh *mesh = context;
    z_owned_slice_t bytes;
    z_bytes_to_slice(z_sample_payload(sample), &bytes);
    mesh->handlers.on_message(
        mesh->handlers.owner, sender_of(sample).text,
        (berth_bytes){z_slice_data(z_loan(bytes)), z_slice_len(z_loan(bytes))});
    z_drop(z_move(bytes));
}

static void release(void *context)
{
    Mesh *mesh = context;
    if (--mesh->holders == 0) {
        mesh->handlers.on_gone(mesh->handlers.owner);
        free(mesh);
    }
}

typedef struct {
    Name name;
    z_view_keyexpr_t view;
} Key;

static const z_loaned_keyexpr_t *key_for(Key *key, const char *start, const char *first,
                                         const char *second)
{
    snprintf(key->name.text, sizeof key->name.text, "berth/%s/%s%s%s", start, first,
             second ? "/" : "", second ? second : "");
    z_view_keyexpr_from_str_unchecked(&key->view, key->name.text);
    return z_loan(key->view);
}

static z_moved_closure_sample_t *closure_for(Mesh *mesh, z_owned_closure_sample_t *closure,
                                             void (*call)(z_loaned_sample_t *, void *))
{
    mesh->holders++;
    z_closure_sample(closure, call, release, mesh);
    return z_move(*closure);
}

/* The token goes last, so that whoever sees it can be heard. */
static bool declare(Mesh *mesh)
{
    const z_loaned_session_t *session = z_loan(mesh->session);
    Key key;
    z_owned_closure_sample_t closure;
    return z_declare_background_subscriber(session, key_for(&key, "to", mesh->id.text, "*"),
                                           closure_for(mesh, &closure, on_sample), NULL) == Z_OK &&
           z_liveliness_declare_background_subscriber(
               session, key_for(&key, "up", "*", NULL), closure_for(mesh, &closure, on_token),
               &(z_liveliness_subscriber_options_t){.history = true}) == Z_OK &&
           z_liveliness_declare_token(session, &mesh->token,
                                      key_for(&key, "up", mesh->id.text, NULL), NULL) == Z_OK;
}

static bool open_mesh(Mesh **out, const char *json, const char *id, MeshHandlers handlers,
                      berth_error *error)
{
    Mesh *mesh = *out = BERTH_NEW(Mesh);
    mesh->handlers = handlers;
    snprintf(mesh->id.text, sizeof mesh->id.text, "%s", id);
    mesh->holders = 1;
    z_internal_null(&mesh->session);
    z_internal_null(&mesh->token);
    z_owned_config_t config;
    if (zc_config_from_str(&config, json) != Z_OK) {
        /* Zenoh's own words would quote the private key. */
        return BERTH_FAIL(error, NETWORK, "Zenoh refused its settings");
    }
    if (z_open(&mesh->session, z_move(config), NULL) == Z_OK && declare(mesh)) {
        return true;
    }
    z_view_string_t cause;
    zc_get_last_error(&cause);
    return BERTH_FAIL(error, NETWORK, "%.*s", (int)z_string_len(z_loan(cause)),
                      z_string_data(z_loan(cause)));
}

static void put(Mesh *mesh, const char *other, berth_bytes message)
{
    z_put_options_t options;
    z_put_options_default(&options);
    options.congestion_control = Z_CONGESTION_CONTROL_DROP;
    z_owned_bytes_t payload;
    z_bytes_copy_from_buf(&payload, message.data, message.size);
    Key key;
    z_put(z_loan(mesh->session), key_for(&key, "to", other, mesh->id.text), z_move(payload),
          &options);
}

static void on_link(const z_id_t *id, void *is_linked)
{
    *(bool *)is_linked = true;
}

static bool is_linked(Mesh *mesh)
{
    bool found = false;
    z_owned_closure_zid_t closure;
    z_closure_zid(&closure, on_link, NULL, &found);
    z_info_peers_zid(z_loan(mesh->session), z_move(closure));
    return found;
}

static void close_mesh(Mesh *mesh)
{
    if (z_internal_check(mesh->session)) {
        z_close_options_t options;
        z_close_options_default(&options);
        options.internal_timeout_ms = CLOSE_PATIENCE_MS;
        z_close(z_loan_mut(mesh->session), &options);
    }
    z_drop(z_move(mesh->token));
    z_drop(z_move(mesh->session));
    release(mesh);
}

typedef struct {
    void (*on_found)(void *owner, const char *id, const char *locator);
    void *owner;
    uv_sem_t dropped;
} Scout;

static void on_hello(z_loaned_hello_t *hello, void *context)
{
    const Scout *scout = context;
    z_id_t id = z_hello_zid(hello);
    z_owned_string_t text;
    z_id_to_string(&id, &text);
    z_owned_string_array_t locators;
    z_hello_locators(hello, &locators);
    for (size_t i = 0; i < z_string_array_len(z_loan(locators)); i++) {
        scout->on_found(scout->owner, name_of(z_loan(text)).text,
                        name_of(z_string_array_get(z_loan(locators), i)).text);
    }
    z_drop(z_move(locators));
    z_drop(z_move(text));
}

static void on_scout_dropped(void *context)
{
    uv_sem_post(&((Scout *)context)->dropped);
}

static void scout(const char *json, unsigned milliseconds,
                  void (*on_found)(void *owner, const char *id, const char *locator), void *owner)
{
    z_owned_config_t config;
    if (zc_config_from_str(&config, json) != Z_OK) {
        return;
    }
    Scout context = {.on_found = on_found, .owner = owner};
    uv_sem_init(&context.dropped, 0);
    z_owned_closure_hello_t closure;
    z_closure_hello(&closure, on_hello, on_scout_dropped, &context);
    z_scout(z_move(config), z_move(closure),
            &(z_scout_options_t){.timeout_ms = milliseconds, .what = Z_WHAT_PEER});
    uv_sem_wait(&context.dropped);
    uv_sem_destroy(&context.dropped);
}

const MeshModule BERTH_MESH = {open_mesh, put, is_linked, close_mesh, scout};
