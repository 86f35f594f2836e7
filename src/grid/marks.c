#include "grid/marks.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    KEY_BYTES = 16,
    FIRST_OFFSET = 512,
    MOST_HASHED = 4 << 20,
    /* A later prompt is likely to part from this one after its system message, or near its end. */
    LABELLED_FIRST_ENDS = 2,
    LABELLED_LAST_ENDS = 3,
};

struct Marker {
    EVP_MAC_CTX *mac;
    uint8_t key[KEY_BYTES];
};

Marker *marker_open(upb_StringView secret)
{
    Marker *marker = BERTH_NEW(Marker);
    EVP_MAC *siphash = EVP_MAC_fetch(NULL, "SIPHASH", NULL);
    marker->mac = EVP_MAC_CTX_new(siphash);
    EVP_MAC_free(siphash);
    memcpy(marker->key, secret.data, MIN(secret.size, KEY_BYTES));
    return marker;
}

void marker_close(Marker *marker)
{
    EVP_MAC_CTX_free(marker->mac);
    free(marker);
}

typedef struct {
    Marker *marker;
    uint8_t hash[16]; /* Of all so far. */
    uint64_t offset;
    uint64_t next_offset;
    berth_buffer milestones;
    berth_buffer label;
} Tracer;

static void absorb(Tracer *tracer, upb_StringView text)
{
    EVP_MAC_CTX *mac = tracer->marker->mac;
    size_t size = 0;
    EVP_MAC_init(mac, tracer->marker->key, KEY_BYTES, NULL);
    EVP_MAC_update(mac, tracer->hash, sizeof tracer->hash);
    EVP_MAC_update(mac, (const uint8_t *)text.data, text.size);
    EVP_MAC_final(mac, tracer->hash, &size, sizeof tracer->hash);
}

static void add_milestone(Tracer *tracer, bool is_interval, bool labels_end)
{
    const uint8_t *hash = tracer->hash;
    Milestone milestone = {hash[0] | hash[1] << 8 | hash[2] << 16 | (uint32_t)hash[3] << 24,
                           (uint32_t)tracer->offset, is_interval};
    berth_buffer_add(&tracer->milestones, &milestone, sizeof milestone);
    if (is_interval || labels_end) {
        berth_buffer_add(&tracer->label, hash, sizeof milestone.mark);
    }
}

static void trace_text(Tracer *tracer, upb_StringView text, bool labels_end)
{
    while (text.size && tracer->offset < MOST_HASHED) {
        size_t size = MIN(text.size, tracer->next_offset - tracer->offset);
        absorb(tracer, (upb_StringView){text.data, size});
        text = (upb_StringView){text.data + size, text.size - size};
        tracer->offset += size;
        bool is_interval = tracer->offset == tracer->next_offset;
        tracer->next_offset += is_interval ? tracer->next_offset / 4 : 0;
        add_milestone(tracer, is_interval, labels_end);
    }
    tracer->offset += text.size;
}

static void trace_generation(Tracer *tracer, const berth_v1_Generate *generate)
{
    size_t count = 0;
    const berth_v1_Message *const *messages = berth_v1_Generate_messages(generate, &count);
    for (size_t i = 0; i < count; i++) {
        trace_text(tracer, berth_v1_Message_text(messages[i]),
                   i < LABELLED_FIRST_ENDS || i + LABELLED_LAST_ENDS >= count);
    }
    const berth_v1_Prompt *const *prompts = berth_v1_Generate_prompts(generate, &count);
    for (size_t i = 0; i < count; i++) {
        size_t length = 0;
        const int32_t *tokens = berth_v1_Prompt_tokens(prompts[i], &length);
        /* A token's four bytes are about as many as its text would have. */
        trace_text(tracer,
                   length ? (upb_StringView){(const char *)tokens, length * sizeof *tokens}
                          : berth_v1_Prompt_text(prompts[i]),
                   i == 0);
    }
}

Trail marker_trace(Marker *marker, const berth_v1_Request *request, upb_StringView digest,
                   upb_Arena *arena)
{
    if (!berth_v1_Request_has_generate(request)) {
        return (Trail){.prompt_bytes = berth_v1_Request_payload(request).size};
    }
    Tracer tracer = {.marker = marker, .next_offset = FIRST_OFFSET};
    absorb(&tracer, digest);
    absorb(&tracer, berth_v1_Request_cache_scope(request));
    trace_generation(&tracer, berth_v1_Request_generate(request));
    upb_StringView milestones = {tracer.milestones.data, tracer.milestones.size};
    Trail trail = {
        .milestones = (const Milestone *)berth_text_copy(arena, milestones).data,
        .count = milestones.size / sizeof(Milestone),
        .prompt_bytes = tracer.offset,
        .label = berth_text_copy(arena, (upb_StringView){tracer.label.data, tracer.label.size}),
    };
    berth_buffer_free(&tracer.milestones);
    berth_buffer_free(&tracer.label);
    return trail;
}

static int compare_marks(const void *one, const void *other)
{
    return (*(const uint32_t *)one > *(const uint32_t *)other) -
           (*(const uint32_t *)one < *(const uint32_t *)other);
}

static MarkSet with_room(size_t count)
{
    return (MarkSet){.items = berth_realloc(NULL, count + 1, sizeof(uint32_t))};
}

static void append(MarkSet *set, uint32_t mark)
{
    if (!set->count || set->items[set->count - 1] < mark) {
        set->items[set->count++] = mark;
    }
}

MarkSet marks_from_labels(berth_bytes labels)
{
    size_t count = labels.size / sizeof(uint32_t);
    MarkSet set = with_room(count);
    for (size_t i = 0; i < count; i++) {
        const uint8_t *at = (const uint8_t *)labels.data + (i * sizeof(uint32_t));
        set.items[i] = at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24;
    }
    qsort(set.items, count, sizeof(uint32_t), compare_marks);
    for (size_t i = 0; i < count; i++) {
        append(&set, set.items[i]);
    }
    return set;
}

void marks_free(MarkSet *set)
{
    free(set->items);
    *set = (MarkSet){0};
}

MarkSet marks_minus(MarkSet set, MarkSet other)
{
    MarkSet rest = with_room(set.count);
    for (size_t i = 0, j = 0; i < set.count; i++) {
        while (j < other.count && other.items[j] < set.items[i]) {
            j++;
        }
        if (j == other.count || other.items[j] != set.items[i]) {
            append(&rest, set.items[i]);
        }
    }
    return rest;
}

MarkSet marks_plus(MarkSet set, MarkSet other)
{
    MarkSet both = with_room(set.count + other.count);
    for (size_t i = 0, j = 0; i < set.count || j < other.count;) {
        bool takes_first = j == other.count || (i < set.count && set.items[i] < other.items[j]);
        append(&both, takes_first ? set.items[i++] : other.items[j++]);
    }
    return both;
}

/* From the start, so that a node with nothing of this prompt costs one search. */
uint64_t marks_reach(MarkSet set, const Trail *trail)
{
    uint64_t reach = 0;
    for (size_t i = 0; set.count && i < trail->count; i++) {
        const Milestone *milestone = &trail->milestones[i];
        if (bsearch(&milestone->mark, set.items, set.count, sizeof(uint32_t), compare_marks)) {
            reach = milestone->offset;
        } else if (milestone->is_interval) {
            break;
        }
    }
    return reach;
}
