/* Asks the `tailscale` program, where there is one, which machines the owner's tailnet has. */
#pragma once

#include "base/list.h"

#include <berth/codec.h>
#include <uv.h>

typedef struct Tailscale Tailscale;

/* `on_answer` runs from the loop, after each question that got one. */
Tailscale *tailscale_open(uv_loop_t *loop, void (*on_answer)(void *owner), void *owner);
/* Kills a program that is still running. Run the loop once more, for its handles to close. */
void tailscale_close(Tailscale *tailscale);

/* Starts `tailscale status --json`. One that has not answered the last question is killed first. */
void tailscale_ask(Tailscale *tailscale);

/* From the last answer: adds to `addresses` the IP addresses, as text in the arena, of each machine
 * that is online and whose host name or MagicDNS name is `name`, in any case. */
void tailscale_find(const Tailscale *tailscale, upb_StringView name, upb_Arena *arena,
                    List *addresses);
