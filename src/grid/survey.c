#include "grid/survey.h"

#include <inttypes.h>

static bool is_own(const Listing *listing)
{
    return listing->latency_class == berth_v1_LATENCY_CLASS_LOCAL;
}

static bool has_features(const berth_v1_Capability *capability, const berth_v1_Request *request)
{
    size_t count = 0;
    size_t wanted_count = 0;
    const upb_StringView *features = berth_v1_Capability_features(capability, &count);
    const upb_StringView *wanted = berth_v1_Request_features(request, &wanted_count);
    for (size_t i = 0; i < wanted_count; i++) {
        if (!berth_text_in(wanted[i], features, count)) {
            return false;
        }
    }
    return true;
}

static const char *check_capabilities(const Listing *listing, const berth_v1_Request *request)
{
    const berth_v1_Routing *routing = berth_v1_Request_routing(request);
    upb_StringView pin = routing && !berth_v1_Routing_allow_fallback(routing)
                             ? berth_v1_Routing_engine(routing)
                             : berth_text("");
    size_t count = 0;
    const berth_v1_Capability *const *all =
        berth_v1_Announcement_capabilities(listing->announcement, &count);
    const char *lack = pin.size ? "it does not offer the pinned engine for this kind of request"
                                : "it offers no engine for this kind of request";
    for (size_t i = 0; i < count && lack; i++) {
        if (upb_StringView_IsEqual(berth_v1_Capability_kind(all[i]),
                                   berth_v1_Request_kind(request)) &&
            (!pin.size || upb_StringView_IsEqual(pin, berth_v1_Capability_engine(all[i])))) {
            lack =
                has_features(all[i], request) ? NULL : "its engine lacks a feature that is needed";
        }
    }
    return lack;
}

static const Setback *find_setback(const Errand *errand, uint64_t node)
{
    for (size_t i = errand->setbacks ? errand->setbacks->count : 0; i-- > 0;) {
        if (((const Setback *)errand->setbacks->items[i])->node == node) {
            return errand->setbacks->items[i];
        }
    }
    return NULL;
}

/* Empty where there is none. */
static upb_StringView find_rejection(const Listing *listing, const NodeView *view,
                                     const Errand *errand, upb_Arena *arena)
{
    const Setback *setback = find_setback(errand, listing->id);
    if (setback && setback->is_final) {
        return setback->message;
    }
    if (is_own(listing) && errand->own_rejection.size) {
        return errand->own_rejection;
    }
    if (!view->offer) {
        return berth_text("it does not have this model's files");
    }
    if (berth_v1_Announcement_draining(listing->announcement)) {
        return berth_text("it is stopping");
    }
    if (berth_v1_Offer_refusal(view->offer).size) {
        return berth_v1_Offer_refusal(view->offer);
    }
    uint32_t context = berth_v1_Offer_context(view->offer);
    if (context && context < errand->least_context) {
        return berth_text_format(arena, "its context holds only %u tokens", context);
    }
    if (is_own(listing)) {
        return berth_text("");
    }
    upb_StringView withheld = berth_v1_Offer_withheld(view->offer);
    return withheld.size ? withheld : berth_text(check_capabilities(listing, errand->request));
}

static void find_drawback(const Directory *directory, const Listing *listing, NodeView *view,
                          const Errand *errand, uint64_t now, upb_Arena *arena)
{
    const Setback *setback = find_setback(errand, listing->id);
    uint64_t bench_ms = directory_bench_time(directory, view->name, now);
    const berth_v1_Placement *placement = berth_v1_Offer_placement(view->offer);
    view->rank = RANK_SUSPECT;
    if (bench_ms) {
        view->reason =
            berth_text_format(arena, "it keeps failing, and is benched for %" PRIu64 " s more",
                              (bench_ms + 999) / 1000);
    } else if (setback) {
        view->reason = setback->message;
    } else if (listing->is_quiet) {
        view->reason = berth_text("it has missed its last heartbeats");
    } else if (view->workload &&
               berth_v1_Workload_pressure(view->workload) == berth_v1_PRESSURE_CRITICAL) {
        view->reason = berth_text("other programs have left it almost no memory");
    } else {
        view->reason = placement ? berth_v1_Placement_degraded(placement) : berth_text("");
        view->rank = view->reason.size ? RANK_DEGRADED : RANK_SOUND;
    }
}

static void count_work(const Listing *listing, NodeView *view)
{
    upb_StringView model = offer_name(view->offer);
    size_t count = 0;
    const berth_v1_Workload *const *all =
        berth_v1_Announcement_workloads(listing->announcement, &count);
    for (size_t i = 0; i < count; i++) {
        if (upb_StringView_IsEqual(berth_v1_Workload_model(all[i]), model)) {
            view->workload = all[i];
        } else {
            view->other_busy_models += berth_v1_Workload_running(all[i]) > 0;
        }
    }
    uint64_t number = berth_v1_Announcement_number(listing->announcement);
    for (size_t i = 0; i < listing->reservations.count; i++) {
        const Reservation *reservation = listing->reservations.items[i];
        if ((!reservation->counted_after || reservation->counted_after == number) &&
            upb_StringView_IsEqual(reservation->model, model)) {
            view->reserved++;
            view->reserved_bytes += reservation->uncached_bytes;
        }
    }
}

static NodeView view_of(const Directory *directory, const Listing *listing, const Errand *errand,
                        uint64_t now, upb_Arena *arena)
{
    NodeView view = {
        .id = listing->id,
        .name = listing_name(listing),
        .rank = RANK_REJECTED,
        .latency_class = listing->latency_class,
        .round_trip_seconds = listing->round_trip_seconds,
        .offer = is_own(listing) && errand->own_offer ? errand->own_offer
                                                      : listing_find_offer(listing, errand->digest),
        .age_seconds = (double)(now - listing->heard_at) / 1000,
    };
    view.reason = find_rejection(listing, &view, errand, arena);
    if (!view.reason.size) {
        count_work(listing, &view);
        find_drawback(directory, listing, &view, errand, now, arena);
        view.cached_bytes = marks_reach(listing->marks, &errand->trail);
    }
    return view;
}

/* A pin that may fall back holds for as long as its node can serve. */
static void apply_pin(NodeView *views, size_t count, const berth_v1_Routing *routing)
{
    upb_StringView pin = routing ? berth_v1_Routing_node(routing) : berth_text("");
    bool holds = pin.size && !berth_v1_Routing_allow_fallback(routing);
    for (size_t i = 0; i < count && pin.size; i++) {
        holds |= views[i].rank < RANK_SUSPECT && upb_StringView_IsEqual(views[i].name, pin);
    }
    for (size_t i = 0; i < count && holds; i++) {
        if (!upb_StringView_IsEqual(views[i].name, pin)) {
            views[i].rank = RANK_REJECTED;
            views[i].reason = berth_text("another node is pinned");
        }
    }
}

NodeView *survey_nodes(const Directory *directory, const Errand *errand, uint64_t now,
                       size_t *count, upb_Arena *arena)
{
    NodeView *views = upb_Arena_Malloc(
        arena, (directory->listings.count + directory->departed.count + 1) * sizeof *views);
    *count = 0;
    for (size_t i = 0; i < directory->listings.count; i++) {
        views[(*count)++] = view_of(directory, directory->listings.items[i], errand, now, arena);
    }
    for (size_t i = 0; i < directory->departed.count; i++) {
        const Listing *listing = directory->departed.items[i];
        views[(*count)++] = (NodeView){.name = listing_name(listing),
                                       .rank = RANK_REJECTED,
                                       .reason = berth_text("it is away")};
    }
    apply_pin(views, *count, berth_v1_Request_routing(errand->request));
    return views;
}

Job survey_job(const Errand *errand)
{
    const berth_v1_Generate *generate = berth_v1_Request_generate(errand->request);
    return (Job){errand->trail.prompt_bytes, generate ? berth_v1_Generate_max_tokens(generate) : 0};
}
