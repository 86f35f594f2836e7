/* The calls that have one result. */
#include "capi/instance.h"

#include "dispatch/query.h"

typedef struct {
    Core *core;
    const void *subject;
    berth_error *error;
    bool ok;
    berth_encoding encoding;
    berth_buffer result;
    uv_sem_t answered;
} Order;

static bool give(berth *self, MailHandler work, Order *order)
{
    order->core = self->core;
    instance_run(self, work, order);
    return order->ok;
}

static void on_answer(void *owner, const berth_v1_Answer *answer)
{
    Order *order = owner;
    order->ok = !berth_v1_Answer_has_error(answer);
    if (order->ok) {
        order->result = message_encode("Answer", order->encoding, answer);
    } else {
        berth_error_from_message(order->error, berth_v1_Answer_error(answer));
    }
    uv_sem_post(&order->answered);
}

static void ask(void *argument)
{
    Order *order = argument;
    query_ask(order->core, order->subject, on_answer, order);
}

bool berth_query(berth *self, berth_encoding encoding, berth_bytes query, berth_bytes *answer,
                 berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    Order order = {.core = self->core, .error = error, .encoding = encoding};
    order.subject = message_decode("Query", encoding, query, arena, error);
    if (order.subject && instance_can_wait(self, error)) {
        uv_sem_init(&order.answered, 0);
        mailbox_post(self->mailbox, ask, &order);
        uv_sem_wait(&order.answered);
        uv_sem_destroy(&order.answered);
    }
    *answer = berth_buffer_bytes(&order.result);
    upb_Arena_Free(arena);
    return order.ok;
}

static void add_model_file(void *argument)
{
    Order *order = argument;
    upb_Arena *arena = upb_Arena_New();
    const char *name = catalog_add_file(order->core->catalog, order->subject, arena, order->error);
    order->ok = name != NULL;
    if (name) {
        berth_buffer_add_text(&order->result, name);
    }
    upb_Arena_Free(arena);
}

bool berth_add_model_file(berth *self, const char *path, berth_bytes *name, berth_error *error)
{
    Order order = {.subject = path, .error = error};
    give(self, add_model_file, &order);
    *name = berth_buffer_bytes(&order.result);
    return order.ok;
}

static void publish(void *argument)
{
    Order *order = argument;
    order->ok = bus_publish(order->core->bus, order->subject, order->error);
}

bool berth_publish(berth *self, const char *key, const char *text, berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Publication *artifact = berth_v1_Publication_new(arena);
    berth_v1_Publication_set_key(artifact, berth_text_mend(arena, berth_text(key)));
    berth_v1_Publication_set_text(artifact, berth_text_mend(arena, berth_text(text)));
    bool ok = give(self, publish, &(Order){.subject = artifact, .error = error});
    upb_Arena_Free(arena);
    return ok;
}

static void load_plugin(void *argument)
{
    Order *order = argument;
    order->ok = loader_load(&order->core->loader, order->subject, order->error);
    core_note_engines(order->core);
}

bool berth_load_plugin(berth *self, const char *path, berth_error *error)
{
    return give(self, load_plugin, &(Order){.subject = path, .error = error});
}

static void unload_plugin(void *argument)
{
    Order *order = argument;
    order->ok = loader_unload(&order->core->loader, order->subject, order->error);
}

bool berth_unload_plugin(berth *self, const char *path, berth_error *error)
{
    return give(self, unload_plugin, &(Order){.subject = path, .error = error});
}

static void register_engine(void *argument)
{
    Order *order = argument;
    order->ok = loader_register(&order->core->loader, order->subject, order->error);
    core_note_engines(order->core);
}

bool berth_register_engine(berth *self, const berth_engine *engine, berth_error *error)
{
    return give(self, register_engine, &(Order){.subject = engine, .error = error});
}
