#include "grid/announcer.h"

#include <string.h>
#include <sys/param.h>

enum { LEAST_PAUSE_MS = 20, PAUSE_PER_LISTENER_MS = 2 };

static void copy_marks(uint32_t *to, MarkSet from)
{
    if (from.count) {
        memcpy(to, from.items, from.count * sizeof *to);
    }
}

Listing *announcer_record(Directory *directory, uint64_t own_id, berth_v1_Announcement *state,
                          MarkSet marks, uint64_t now, upb_Arena *arena)
{
    const Listing *last = directory_get(directory, own_id);
    MarkSet before = last ? last->marks : (MarkSet){0};
    MarkSet added = marks_minus(marks, before);
    MarkSet removed = marks_minus(before, marks);
    copy_marks(berth_v1_Announcement_resize_marks_added(state, added.count, arena), added);
    copy_marks(berth_v1_Announcement_resize_marks_removed(state, removed.count, arena), removed);
    marks_free(&added);
    marks_free(&removed);
    berth_v1_Announcement_set_whole(state, !last);
    berth_v1_Announcement_set_number(
        state, last ? berth_v1_Announcement_number(last->announcement) + 1 : 1);
    Listing *own = directory_upsert(directory, own_id, state, now);
    listing_measure(own, berth_v1_LATENCY_CLASS_LOCAL, 0, false);
    return own;
}

berth_v1_Announcement *announcer_repeat(const Listing *own, upb_Arena *arena)
{
    berth_v1_Announcement *whole = BERTH_CLONE(Announcement, own->announcement, arena);
    berth_v1_Announcement_set_whole(whole, true);
    copy_marks(berth_v1_Announcement_resize_marks_added(whole, own->marks.count, arena),
               own->marks);
    return whole;
}

uint64_t announcer_pause_ms(size_t listeners)
{
    return MAX(LEAST_PAUSE_MS, PAUSE_PER_LISTENER_MS * listeners);
}
