/* Opening and closing block, so each session has a thread, which sleeps in between. All that
 * reaches the loop comes by mail. Closing can take many seconds where the other end is frozen, so
 * the loop waits only a moment for it and then lets go; whichever side is the last frees it. */
#include "grid/session.h"

#include "base/deferred.h"
#include "base/install.h"
#include "base/mailbox.h"
#include "grid/address.h"
#include "grid/linger.h"
#include "grid/zenoh_config.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FAREWELL_MS = 500, SCOUT_MS = 300, MOST_SCOUTED = 256 };

struct Session {
    SessionHandlers handlers;
    uv_mutex_t lock;  /* Guards the next. */
    Mailbox *mailbox; /* NULL once the loop has let go. */
    Deferred *letting_go;
    atomic_uint holders;
    uv_sem_t ending;
    berth_buffer config;
    char id[17];
    Mesh *mesh;
    berth_error failure;
    atomic_bool is_open;
    bool has_met_anyone;
    bool has_ended;
};

static const MeshModule *module;
static berth_error no_module;

static void load_module(void)
{
    static uv_lib_t library;
    upb_Arena *arena = upb_Arena_New();
    if (uv_dlopen(install_path(arena, MESH_MODULE), &library) != 0 ||
        uv_dlsym(&library, "BERTH_MESH", (void **)&module) != 0) {
        BERTH_FAIL(&no_module, UNSUPPORTED, "this build of Berth has no grid: %s",
                   uv_dlerror(&library));
    }
    upb_Arena_Free(arena);
}

bool sessions_prepare(berth_error *error)
{
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, load_module);
    if (!module) {
        *error = no_module;
    }
    return module != NULL;
}

static bool post_mail(Session *session, MailHandler handler, void *argument)
{
    uv_mutex_lock(&session->lock);
    Mailbox *mailbox = session->mailbox;
    if (mailbox) {
        mailbox_post(mailbox, handler, argument);
    }
    uv_mutex_unlock(&session->lock);
    return mailbox != NULL;
}

typedef struct {
    Session *session;
    enum { ARRIVED, LEFT, SPOKE } what;
    char other[40];
    size_t size;
    char message[];
} News;

static void deliver(void *argument)
{
    News *news = argument;
    Session *session = news->session;
    const SessionHandlers *to = &session->handlers;
    if (!session->has_ended && news->what == SPOKE) {
        to->on_message(to->owner, session, news->other, (berth_bytes){news->message, news->size});
    } else if (!session->has_ended) {
        session->has_met_anyone = true;
        to->on_presence(to->owner, session, news->other, news->what == ARRIVED);
    }
    free(news);
}

static void post(Session *session, int what, const char *other, berth_bytes message)
{
    News *news = berth_realloc(NULL, 1, sizeof(News) + message.size);
    *news = (News){.session = session, .what = what, .size = message.size};
    snprintf(news->other, sizeof news->other, "%s", other);
    if (message.size) {
        memcpy(news->message, message.data, message.size);
    }
    if (!post_mail(session, deliver, news)) {
        free(news);
    }
}

static void on_presence(void *owner, const char *other, bool is_there)
{
    post(owner, is_there ? ARRIVED : LEFT, other, (berth_bytes){0});
}

static void on_message(void *owner, const char *other, berth_bytes message)
{
    post(owner, SPOKE, other, message);
}

static void report_failure(void *argument)
{
    Session *session = argument;
    if (!session->has_ended) {
        session->handlers.on_failed(session->handlers.owner, session, &session->failure);
    }
}

static void release(void *argument)
{
    Session *session = argument;
    if (--session->holders == 0) {
        uv_sem_destroy(&session->ending);
        uv_mutex_destroy(&session->lock);
        free(session);
    }
}

static void let_go(void *argument)
{
    Session *session = argument;
    uv_mutex_lock(&session->lock);
    Mailbox *mailbox = session->mailbox;
    session->mailbox = NULL;
    uv_mutex_unlock(&session->lock);
    if (mailbox) {
        deferred_close(session->letting_go);
        mailbox_post(mailbox, release, session);
        mailbox_close(mailbox);
    }
}

static void on_gone(void *owner)
{
    post_mail(owner, let_go, owner);
    release(owner);
}

static void run(void *argument)
{
    Session *session = argument;
    session->is_open =
        module->open(&session->mesh, session->config.data, session->id,
                     (MeshHandlers){on_presence, on_message, on_gone, session}, &session->failure);
    OPENSSL_cleanse(session->config.data, session->config.size);
    berth_buffer_free(&session->config);
    if (!session->is_open) {
        post_mail(session, report_failure, session);
    }
    uv_sem_wait(&session->ending);
    linger_forbid();
    module->close(session->mesh);
}

Session *session_start(uv_loop_t *loop, const SessionPlan *plan, SessionHandlers handlers)
{
    Session *session = BERTH_NEW(Session);
    session->handlers = handlers;
    session->mailbox = mailbox_open(loop);
    session->letting_go = deferred_open(loop, let_go, session);
    session->holders = 2;
    uint64_t number = 0;
    uv_random(NULL, NULL, &number, sizeof number, 0, NULL);
    snprintf(session->id, sizeof session->id, "%016" PRIx64, number);
    zenoh_config_for_session(plan, session->id, &session->config);
    uv_thread_t thread;
    if (uv_mutex_init(&session->lock) != 0 || uv_sem_init(&session->ending, 0) != 0 ||
        uv_thread_create(&thread, run, session) != 0 || uv_thread_detach(&thread) != 0) {
        abort();
    }
    return session;
}

void session_end(Session *session)
{
    session->has_ended = true;
    deferred_ask_in(session->letting_go, session->has_met_anyone ? FAREWELL_MS : 0);
    uv_sem_post(&session->ending);
}

void session_put(Session *session, const char *other, berth_bytes message)
{
    module->put(session->mesh, other, message);
}

bool session_is_linked(const Session *session)
{
    return session->is_open && module->is_linked(session->mesh);
}

typedef struct {
    const List *member_ids;
    List *addresses;
} Search;

static void on_found(void *owner, const char *id, const char *locator)
{
    const Search *search = owner;
    const char *address = strncmp(locator, "tls/", 4) == 0 ? locator + 4 : "";
    berth_error ignored;
    for (size_t i = 0; i < search->member_ids->count; i++) {
        if (zenoh_id_is_of(id, search->member_ids->items[i]) && address_check(address, &ignored) &&
            search->addresses->count < MOST_SCOUTED) {
            list_add(search->addresses, strdup(address));
        }
    }
}

void sessions_scout(const List *member_ids, List *addresses)
{
    module->scout(ZENOH_SCOUT_CONFIG, SCOUT_MS, on_found, &(Search){member_ids, addresses});
}
