#include "node/transcript.h"

#include <sys/param.h>

typedef struct {
    uint32_t choice;
    int32_t token;
} Entry;

bool transcript_note(Transcript *transcript, const berth_v1_Event *event)
{
    const berth_v1_Started *started = berth_v1_Event_started(event);
    const berth_v1_Delta *delta = berth_v1_Event_delta(event);
    bool is_new = !started || !transcript->has_started;
    if (started) {
        transcript->has_started = true;
        transcript->seed = berth_v1_Started_seed(started);
        transcript->prompt_hash = berth_v1_Started_prompt_hash(started);
    } else if (delta) {
        Entry entry = {berth_v1_Delta_choice(delta), berth_v1_Delta_token(delta)};
        berth_buffer_add(&transcript->tokens, &entry, sizeof entry);
    }
    return is_new;
}

static void add_tokens(const Transcript *transcript, berth_v1_Generate *generate, upb_Arena *arena)
{
    berth_v1_Resume *resume = berth_v1_Generate_mutable_resume(generate, arena);
    berth_v1_Resume_set_prompt_hash(resume, transcript->prompt_hash);
    /* The request may be a resumed one already, and then its tokens come first. */
    size_t count = 0;
    berth_v1_Resume_choices(resume, &count);
    for (; count < berth_count_choices(generate); count++) {
        berth_v1_Resume_add_choices(resume, arena);
    }
    berth_v1_ResumedChoice **choices = berth_v1_Resume_mutable_choices(resume, NULL);
    const Entry *entries = (const Entry *)transcript->tokens.data;
    for (size_t i = 0; i < transcript->tokens.size / sizeof *entries; i++) {
        berth_v1_ResumedChoice_add_tokens(choices[MIN(entries[i].choice, count - 1)],
                                          entries[i].token, arena);
    }
}

void transcript_resume(Transcript *transcript, berth_buffer *request)
{
    if (!transcript->has_started) {
        return;
    }
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Request *message = BERTH_DECODE(Request, *request, arena);
    berth_v1_Generate *generate = berth_v1_Request_mutable_generate(message, arena);
    berth_v1_Sampling_set_seed(berth_v1_Generate_mutable_sampling(generate, arena),
                               transcript->seed);
    if (transcript->tokens.size) {
        add_tokens(transcript, generate, arena);
    }
    berth_bytes bytes = BERTH_ENCODE(Request, message, arena);
    request->size = transcript->tokens.size = 0;
    berth_buffer_add(request, bytes.data, bytes.size);
    upb_Arena_Free(arena);
}

void transcript_free(Transcript *transcript)
{
    berth_buffer_free(&transcript->tokens);
}
