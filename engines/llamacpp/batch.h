/* One step of the scheduler: builds the batch from the choices that have slots, decodes it, and
 * picks their next tokens. It belongs to the decode thread. */
#pragma once

#include "scheduler.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): `choice` is a name to declare. */
#define EACH_CHOICE(scheduler, choice)                                                             \
    for (Stream *stream_ = (scheduler)->streams; stream_; stream_ = stream_->next)                 \
        for (Choice *choice = stream_->choices; choice < stream_->choices + stream_->choice_count; \
             choice++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline upb_StringView choice_scope(const Choice *choice)
{
    return berth_v1_Request_cache_scope(choice->stream->request);
}

/* Of a choice that has a slot: the tokens that are not computed yet. */
static inline size_t choice_pending(const Choice *choice)
{
    return tokens_count(&choice->tokens) - tokens_count(&choice->slot->content.tokens);
}

/* A token for every running choice, their guesses, and as much prompt as they can bear to wait
 * for. Returns whether there are rows that it could do without. */
bool batch_fill(Scheduler *scheduler, bool may_guess);

typedef enum { BATCH_DONE, BATCH_HAS_NO_ROOM } BatchOutcome;
/* A failure ends the batch's streams. With no room, nothing has changed. */
BatchOutcome batch_run(Scheduler *scheduler);
void batch_fail(Scheduler *scheduler, const berth_error *why);
