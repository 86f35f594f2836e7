#include "route/node_route.h"

#include <math.h>
#include <stdlib.h>

/* What is taken for a speed that was never measured. It errs on the quick side, or a node that had
 * not been tried would never be. */
static const double CPU_BYTES_PER_SECOND = 50e9;
static const double GPU_BYTES_PER_SECOND = 800e9;
static const double LOAD_BYTES_PER_SECOND = 2e9;
static const double LEAST_TOKEN_SECONDS = 1e-3;
static const double LEAST_LOAD_SECONDS = 0.05;
static const double PREFILL_ADVANTAGE = 20;
static const double USUAL_CROWDING = 0.2;
static const double USUAL_TOKENS_PER_BYTE = 0.25;
static const double USUAL_ANSWER_TOKENS = 200;

/* A conversation that is placed stays, and grows, for some ten turns; and one that it pushes out is
 * computed again while a node's streams wait. Half or twice this weight does about as well. */
static const double EVICTION_WEIGHT = 100;

static const double UPLOAD_BYTES_PER_SECOND[] = {
    [berth_v1_LATENCY_CLASS_UNSPECIFIED] = 2e6, [berth_v1_LATENCY_CLASS_LOCAL] = INFINITY,
    [berth_v1_LATENCY_CLASS_FAST] = 300e6,      [berth_v1_LATENCY_CLASS_MESH] = 30e6,
    [berth_v1_LATENCY_CLASS_WAN] = 2e6,
};

/* A node's speeds for the model, with the gaps filled. */
typedef struct {
    double byte_seconds; /* Of a prompt. */
    double token_seconds;
    double crowding;
    double load_seconds;
    double answer_tokens; /* 0: not measured. */
    bool is_estimate;
} Pace;

static double measured_or(double measured, double otherwise)
{
    return measured > 0 && isfinite(measured) ? measured : otherwise;
}

#define SPEED(field, otherwise) measured_or(speeds ? berth_v1_Speeds_##field(speeds) : 0, otherwise)

static Pace pace_of(const NodeView *view)
{
    const berth_v1_Speeds *speeds =
        view->workload ? berth_v1_Workload_speeds(view->workload) : NULL;
    const berth_v1_Placement *placement = berth_v1_Offer_placement(view->offer);
    double size = (double)berth_v1_Model_size_bytes(berth_v1_Offer_model(view->offer));
    bool is_on_gpu = placement && !berth_v1_Placement_degraded(placement).size &&
                     !berth_text_is(berth_v1_Placement_device(placement), "cpu");
    double guess =
        fmax(size / (is_on_gpu ? GPU_BYTES_PER_SECOND : CPU_BYTES_PER_SECOND), LEAST_TOKEN_SECONDS);
    double token_seconds = SPEED(token_seconds, guess);
    return (Pace){
        .byte_seconds = SPEED(tokens_per_byte, USUAL_TOKENS_PER_BYTE) /
                        SPEED(prefill_tokens_per_second, PREFILL_ADVANTAGE / token_seconds),
        .token_seconds = token_seconds,
        .crowding = SPEED(crowding, USUAL_CROWDING),
        .load_seconds = SPEED(load_seconds, LEAST_LOAD_SECONDS + (size / LOAD_BYTES_PER_SECOND)),
        .answer_tokens = SPEED(answer_tokens, 0),
        .is_estimate = SPEED(token_seconds, 0) == 0,
    };
}

/* Other models take their turns on the device, and short memory means paging. */
static double slowdown_of(const NodeView *view)
{
    int32_t pressure = view->workload ? berth_v1_Workload_pressure(view->workload) : 0;
    double paging = pressure >= berth_v1_PRESSURE_HIGH       ? 2
                    : pressure == berth_v1_PRESSURE_ELEVATED ? 1.25
                                                             : 1;
    return paging * (1 + view->other_busy_models);
}

#define WORK(field) (view->workload ? (double)berth_v1_Workload_##field(view->workload) : 0)

/* What holds for the grid as a whole. */
typedef struct {
    /* One node's few answers would be too rough a guide, and would set equal nodes apart. */
    double answer_tokens;
    double eviction_seconds; /* For each byte that enters a cache which is wholly in demand. */
} Outlook;

static double usual_running(const NodeView *view)
{
    return measured_or(WORK(usual_running), 0);
}

static Outlook outlook_of(const NodeView *views, size_t count)
{
    double nodes = 0;
    double running = 0;
    double bytes_per_second = 0;
    double measured = 0;
    double answer_tokens = 0;
    for (const NodeView *view = views; view < views + count; view++) {
        if (view->rank != RANK_REJECTED) {
            Pace pace = pace_of(view);
            nodes++;
            running += usual_running(view);
            bytes_per_second += 1 / pace.byte_seconds;
            measured += pace.answer_tokens > 0;
            answer_tokens += pace.answer_tokens;
        }
    }
    /* A queue that holds n on average is busy for n / (1 + n) of the time. */
    double busy = nodes > 0 ? running / (nodes + running) : 0;
    return (Outlook){
        .answer_tokens = measured > 0 ? answer_tokens / measured : USUAL_ANSWER_TOKENS,
        .eviction_seconds = nodes > 0 ? EVICTION_WEIGHT * busy * nodes / bytes_per_second : 0,
    };
}

/* Streams end at even intervals, unless they all began together. */
static double steps_for_a_place(const NodeView *view, double position, double parallel,
                                const Outlook *outlook)
{
    return position > 0 ? fmax(position / parallel * outlook->answer_tokens,
                               outlook->answer_tokens - WORK(furthest_tokens))
                        : 0;
}

static Forecast predict(const NodeView *view, const Job *job, const Outlook *outlook)
{
    Pace pace = pace_of(view);
    double slowdown = slowdown_of(view);
    double parallel = fmax(fmax(WORK(parallel), berth_v1_Offer_parallel(view->offer)), 1);
    double ahead = WORK(running) + WORK(waiting) + view->reserved;
    double step = slowdown * pace.token_seconds * (1 + (pace.crowding * fmin(ahead, parallel - 1)));
    double byte_seconds = slowdown * pace.byte_seconds;
    double tokens =
        fmin(job->most_tokens ? (double)job->most_tokens : INFINITY, outlook->answer_tokens);
    double new_bytes = (double)(job->prompt_bytes - view->cached_bytes);
    int32_t state = view->workload ? berth_v1_Workload_state(view->workload) : 0;
    bool is_ready = state == berth_v1_MODEL_STATE_READY;
    double backlog = (WORK(backlog_bytes) * byte_seconds) - (is_ready ? view->age_seconds : 0);

    Forecast forecast = {
        .network = view->round_trip_seconds +
                   ((double)job->prompt_bytes / UPLOAD_BYTES_PER_SECOND[view->latency_class]),
        .load =
            is_ready ? 0 : pace.load_seconds * (state == berth_v1_MODEL_STATE_LOADING ? 0.5 : 1),
        /* The prompts before this one, and then the wait for a stream to end if all are taken. */
        .queue = fmax(backlog, 0) + ((double)view->reserved_bytes * byte_seconds) +
                 (steps_for_a_place(view, ahead + 1 - parallel, parallel, outlook) * step),
        .prefill = new_bytes * byte_seconds,
        .decode = tokens * step,
        .is_estimate = pace.is_estimate,
    };
    forecast.total =
        forecast.network + forecast.load + forecast.queue + forecast.prefill + forecast.decode;

    /* Its work holds up the streams that are there, and all that come before the node has caught
     * up. In a shared server with random arrivals, that makes (ahead + 1) * (usual + 1) in all. */
    double work = forecast.prefill + (tokens * slowdown * pace.token_seconds * pace.crowding);
    forecast.crowding = work * (((ahead + 1) * (usual_running(view) + 1)) - 1);
    /* Squared, since a cache with room to spare pushes out only what is dead. */
    double demand = fmin(measured_or(WORK(cache_demand), 0), 1);
    forecast.eviction = new_bytes * demand * demand * outlook->eviction_seconds;
    return forecast;
}

static double cost_of(const NodeView *view)
{
    return view->forecast.total + view->forecast.crowding + view->forecast.eviction;
}

static int compare_views(const void *one, const void *other)
{
    const NodeView *a = one;
    const NodeView *b = other;
    if (a->rank != b->rank) {
        return a->rank < b->rank ? -1 : 1;
    }
    if (cost_of(a) != cost_of(b)) {
        return cost_of(a) < cost_of(b) ? -1 : 1;
    }
    int order = berth_text_compare(a->name, b->name);
    return order ? order : (a->id > b->id) - (a->id < b->id);
}

NodeView *route_node(NodeView *views, size_t count, const Job *job)
{
    Outlook outlook = outlook_of(views, count);
    NodeView *best = NULL;
    for (NodeView *view = views; view < views + count; view++) {
        if (view->rank != RANK_REJECTED) {
            view->forecast = predict(view, job, &outlook);
            best = !best || compare_views(view, best) < 0 ? view : best;
        }
    }
    return best;
}

static void describe(const NodeView *view, const Job *job, berth_v1_Prediction *out)
{
    const Forecast *forecast = &view->forecast;
    berth_v1_Prediction_set_total_seconds(out, forecast->total);
    berth_v1_Prediction_set_network_seconds(out, forecast->network);
    berth_v1_Prediction_set_load_seconds(out, forecast->load);
    berth_v1_Prediction_set_queue_seconds(out, forecast->queue);
    berth_v1_Prediction_set_prefill_seconds(out, forecast->prefill);
    berth_v1_Prediction_set_decode_seconds(out, forecast->decode);
    berth_v1_Prediction_set_crowding_seconds(out, forecast->crowding);
    berth_v1_Prediction_set_eviction_seconds(out, forecast->eviction);
    berth_v1_Prediction_set_cached_share(out, (double)view->cached_bytes /
                                                  fmax((double)job->prompt_bytes, 1));
    berth_v1_Prediction_set_estimate(out, forecast->is_estimate);
}

void route_explain_nodes(NodeView *views, size_t count, const Job *job,
                         berth_v1_RouteDecision *decision, upb_Arena *arena)
{
    qsort(views, count, sizeof *views, compare_views);
    for (const NodeView *view = views; view < views + count; view++) {
        berth_v1_NodeCandidate *out = berth_v1_RouteDecision_add_nodes(decision, arena);
        berth_v1_NodeCandidate_set_node(out, view->name);
        berth_v1_NodeCandidate_set_latency_class(out, view->latency_class);
        if (view->rank == RANK_REJECTED) {
            berth_v1_NodeCandidate_set_rejection(out, view->reason);
        } else {
            berth_v1_NodeCandidate_set_drawback(out, view->reason);
            describe(view, job, berth_v1_NodeCandidate_mutable_prediction(out, arena));
        }
    }
}
