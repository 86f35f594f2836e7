#include "base/deferred.h"

#include <berth/codec.h>
#include <stdlib.h>

struct Deferred {
    uv_idle_t soon;
    uv_timer_t later;
    void (*run)(void *owner);
    void *owner;
    int open_handles;
};

static void on_soon(uv_idle_t *soon)
{
    Deferred *deferred = soon->data;
    uv_idle_stop(soon);
    deferred->run(deferred->owner);
}

static void on_later(uv_timer_t *later)
{
    deferred_ask(later->data);
}

Deferred *deferred_open(uv_loop_t *loop, void (*run)(void *owner), void *owner)
{
    Deferred *deferred = BERTH_NEW(Deferred);
    *deferred = (Deferred){.run = run, .owner = owner, .open_handles = 2};
    uv_idle_init(loop, &deferred->soon);
    uv_timer_init(loop, &deferred->later);
    uv_unref((uv_handle_t *)&deferred->later);
    deferred->soon.data = deferred;
    deferred->later.data = deferred;
    return deferred;
}

void deferred_ask(Deferred *deferred)
{
    uv_idle_start(&deferred->soon, on_soon);
}

void deferred_ask_in(Deferred *deferred, uint64_t milliseconds)
{
    uv_timer_start(&deferred->later, on_later, milliseconds, 0);
}

static void on_closed(uv_handle_t *handle)
{
    Deferred *deferred = handle->data;
    if (--deferred->open_handles == 0) {
        free(deferred);
    }
}

void deferred_close(Deferred *deferred)
{
    uv_close((uv_handle_t *)&deferred->soon, on_closed);
    uv_close((uv_handle_t *)&deferred->later, on_closed);
}
