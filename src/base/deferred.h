/* Runs a function once, soon, from the loop, however often it is asked for. Code that only marks
 * a change and defers the reaction cannot be re-entered by its own callbacks. */
#pragma once

#include <uv.h>

typedef struct Deferred Deferred;

Deferred *deferred_open(uv_loop_t *loop, void (*run)(void *owner), void *owner);
void deferred_ask(Deferred *deferred);
/* Also asks after `milliseconds`, in place of any earlier such wish. */
void deferred_ask_in(Deferred *deferred, uint64_t milliseconds);
/* `run` is not called after this. */
void deferred_close(Deferred *deferred);
