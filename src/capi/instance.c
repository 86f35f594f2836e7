#include "capi/instance.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

const char *berth_version(void)
{
    return BERTH_VERSION;
}

const char *berth_error_name(const berth_error *error)
{
    static _Thread_local Word name;
    name = enum_word(schema_enum("ErrorCode"), error->code);
    return name.text;
}

void berth_free(berth_bytes bytes)
{
    free((void *)bytes.data);
}

void *message_decode(const char *type, berth_encoding encoding, berth_bytes bytes, upb_Arena *arena,
                     berth_error *error)
{
    if (encoding == BERTH_JSON) {
        return schema_from_json(type, (upb_StringView){bytes.data, bytes.size}, arena, error);
    }
    const upb_MiniTable *layout = upb_MessageDef_MiniTable(schema_message(type));
    upb_Message *message = upb_Message_New(layout, arena);
    if (upb_Decode(bytes.data, bytes.size, message, layout, NULL, 0, arena) !=
        kUpb_DecodeStatus_Ok) {
        BERTH_FAIL(error, INVALID_REQUEST, "not a valid %s: the protobuf is malformed", type);
        return NULL;
    }
    return message;
}

berth_buffer message_encode(const char *type, berth_encoding encoding, const void *message)
{
    berth_buffer out = {0};
    if (encoding == BERTH_JSON) {
        schema_to_json(type, message, false, &out);
    } else {
        upb_Arena *arena = upb_Arena_New();
        berth_bytes bytes =
            berth_encode(message, upb_MessageDef_MiniTable(schema_message(type)), arena);
        berth_buffer_add(&out, bytes.data, bytes.size);
        upb_Arena_Free(arena);
    }
    return out;
}

static _Thread_local const berth *running_here;

typedef struct {
    MailHandler work;
    void *argument;
    uv_sem_t done;
} Errand;

static void run_errand(void *argument)
{
    Errand *errand = argument;
    errand->work(errand->argument);
    uv_sem_post(&errand->done);
}

void instance_run(berth *self, MailHandler work, void *argument)
{
    if (running_here == self) {
        work(argument);
        return;
    }
    Errand errand = {.work = work, .argument = argument};
    uv_sem_init(&errand.done, 0);
    mailbox_post(self->mailbox, run_errand, &errand);
    uv_sem_wait(&errand.done);
    uv_sem_destroy(&errand.done);
}

bool instance_can_wait(const berth *self, berth_error *error)
{
    return running_here != self ||
           BERTH_FAIL(error, BUSY, "this call waits, so it cannot be made from a handler");
}

static void run_loop(void *argument)
{
    berth *self = argument;
    running_here = self;
    /* A write to a worker that has died must not kill a program that does not expect it. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);

    uv_run(&self->loop, UV_RUN_DEFAULT);
    core_stop(self->core);
    core_close(self->core);
    mailbox_close(self->mailbox);
    uv_run(&self->loop, UV_RUN_DEFAULT);
}

berth *berth_create(const char *settings, berth_error *error)
{
    berth *self = BERTH_NEW(berth);
    int status = uv_loop_init(&self->loop);
    if (status != 0) {
        BERTH_FAIL(error, IO, "cannot start an event loop: %s", uv_strerror(status));
        free(self);
        return NULL;
    }
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_Settings *flags =
        FROM_JSON(Settings, berth_text(settings ? settings : "{}"), arena, error);
    self->core = flags ? core_open(&self->loop, flags, CORE_EMBEDDED, error) : NULL;
    upb_Arena_Free(arena);
    if (!self->core) {
        uv_loop_close(&self->loop);
        free(self);
        return NULL;
    }
    self->mailbox = mailbox_open(&self->loop);
    if (uv_thread_create(&self->thread, run_loop, self) != 0) {
        abort();
    }
    return self;
}

static void stop_loop(void *loop)
{
    uv_stop(loop);
}

void berth_destroy(berth *self)
{
    if (self) {
        mailbox_post(self->mailbox, stop_loop, &self->loop);
        uv_thread_join(&self->thread);
        uv_loop_close(&self->loop);
        free(self);
    }
}
