/* One model's queue, shared between API keys. A key's requests take consecutive turns, from the
 * turn that is being served, so a key with a long queue delays another by one request each round.
 */
#include "node/node_private.h"

static size_t count_scope(const List *tickets, upb_StringView scope)
{
    size_t count = 0;
    for (size_t i = 0; i < tickets->count; i++) {
        count += upb_StringView_IsEqual(((const Ticket *)tickets->items[i])->scope, scope);
    }
    return count;
}

uint64_t fair_turn(const Resident *resident, upb_StringView scope)
{
    for (size_t i = resident->waiting.count; i-- > 0;) {
        const Ticket *ticket = resident->waiting.items[i];
        if (upb_StringView_IsEqual(ticket->scope, scope)) {
            return 1 + (ticket->turn > resident->turn ? ticket->turn : resident->turn);
        }
    }
    return resident->turn + 1;
}

/* Long streams must not take every place either, so the key with the fewest running goes first. */
Ticket *fair_pick(Resident *resident)
{
    Ticket *best = resident->waiting.items[0];
    size_t fewest = count_scope(&resident->running, best->scope);
    for (size_t i = 1; i < resident->waiting.count; i++) {
        Ticket *ticket = resident->waiting.items[i];
        if (upb_StringView_IsEqual(best->scope, ticket->scope)) {
            continue;
        }
        size_t running = count_scope(&resident->running, ticket->scope);
        if (running < fewest || (running == fewest && ticket->turn < best->turn)) {
            best = ticket;
            fewest = running;
        }
    }
    resident->turn = best->turn > resident->turn ? best->turn : resident->turn;
    return best;
}

Ticket *fair_victim(const Resident *resident, upb_StringView scope)
{
    uint64_t turn = fair_turn(resident, scope) + 1;
    Ticket *last = NULL;
    for (size_t i = 0; i < resident->waiting.count; i++) {
        Ticket *ticket = resident->waiting.items[i];
        if (ticket->turn >= turn && !ticket->is_ousted && !ticket->transcript.has_started) {
            last = ticket;
            turn = ticket->turn;
        }
    }
    return last;
}
