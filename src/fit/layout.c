#include "fit/gate_private.h"

#include "base/list.h"

#include <sys/param.h>

enum {
    LEAST_CONTEXT = 2048, /* Below this a model is not worth choosing unasked. */
    FAIR_CONTEXT = 8192,  /* Worth unloading another model for. */
    SHARED_CACHE = 32768, /* Lets streams of a short-context model run side by side. */
    MOST_CONTEXT = 1 << 24,
};

Range layout_range(const Gate *gate)
{
    const berth_v1_ModelSettings *settings = gate->input->settings;
    uint32_t trained = MIN(berth_v1_ModelInfo_trained_context(gate->info), MOST_CONTEXT);
    uint32_t context = berth_v1_ModelSettings_context(settings);
    if (context && trained) {
        context = MIN(context, trained);
        uint32_t tokens = context * MAX(berth_v1_ModelSettings_parallel(settings), 1);
        return (Range){context, tokens, tokens, tokens};
    }
    /* A request that has outgrown the context will grow on: leave it room to double. */
    uint32_t needed = MIN(gate->input->least_context, trained);
    return (Range){
        .context = trained,
        .least = MIN(trained, MAX(LEAST_CONTEXT, roundup(needed, TOKEN_STEP))),
        .fair = MIN(trained, MAX(FAIR_CONTEXT, roundup(2 * needed, TOKEN_STEP))),
        .most = gate->input->wants_largest ? trained : MAX(trained, MIN(8 * trained, SHARED_CACHE)),
    };
}

static Amounts less_headroom(const Gate *gate, Amounts budget, const Layout *layout)
{
    Amounts totals = amounts_total(gate->input->hardware);
    Amounts headroom = {0};
    for (size_t pool = 0; pool < POOLS; pool++) {
        headroom.bytes[pool] = headroom_for(totals.bytes[pool]);
    }
    /* On a card with its own memory, a larger cache takes next to none of the system's. */
    if (layout->gpus && !berth_v1_Gpu_integrated(target_of(gate, layout, 0)->gpu)) {
        headroom.bytes[SYSTEM_POOL] = 0;
    }
    return amounts_minus(budget, &headroom);
}

Trial layout_size_cache(Gate *gate, Layout layout, Range range)
{
    const FitInput *input = gate->input;
    const struct {
        Amounts budget;
        uint32_t least;
        uint32_t most;
    } steps[] = {
        {less_headroom(gate, input->free_now, &layout), range.fair, range.most},
        {input->free_now, range.fair, range.fair},
        {less_headroom(gate, input->free_at_most, &layout), range.fair, range.most},
    };
    for (size_t i = 0; i < COUNT_OF(steps) && !input->wants_largest; i++) {
        Trial trial =
            trial_largest_cache(gate, layout, steps[i].least, steps[i].most, &steps[i].budget);
        if (trial_fits(&trial, &steps[i].budget)) {
            return trial;
        }
    }
    return trial_largest_cache(gate, layout, range.least,
                               input->wants_largest ? range.most : range.fair,
                               &input->free_at_most);
}

/* How far each of a GPU's layers could grow. The least of these limits the cache. */
static double room_per_layer(const Gate *gate, const Trial *trial, size_t gpu)
{
    size_t pool = target_of(gate, &trial->layout, gpu)->pool;
    return ((double)gate->input->free_at_most.bytes[pool] -
            (double)trial->footprint.peak.bytes[pool]) /
           trial->layout.shares[gpu];
}

static size_t find_tightest(const Gate *gate, const Trial *trial)
{
    size_t tightest = 0;
    for (size_t i = 1; i < trial->layout.gpus; i++) {
        tightest =
            room_per_layer(gate, trial, i) < room_per_layer(gate, trial, tightest) ? i : tightest;
    }
    return tightest;
}

static size_t find_roomiest(const Gate *gate, const Trial *trial)
{
    size_t roomiest = 0;
    for (size_t i = 1; i < trial->layout.gpus; i++) {
        roomiest =
            room_per_layer(gate, trial, i) > room_per_layer(gate, trial, roomiest) ? i : roomiest;
    }
    return roomiest;
}

/* Moves one layer from the tightest GPU to the roomiest, if that helps. */
static bool move_layer(Gate *gate, Trial *trial)
{
    size_t from = find_tightest(gate, trial);
    size_t to = find_roomiest(gate, trial);
    Layout layout = trial->layout;
    if (to == from || --layout.shares[from] == 0) {
        return false;
    }
    layout.shares[to]++;
    Trial moved = trial_run(gate, layout);
    if (!moved.plan || room_per_layer(gate, &moved, find_tightest(gate, &moved)) <=
                           room_per_layer(gate, trial, from)) {
        return false;
    }
    *trial = moved;
    return true;
}

/* Deals the layers out by free memory, then corrects that by dry runs, since the output layer and
 * the runtime weigh on the GPUs unevenly. A share is one layer, and the output counts as one. */
static Layout spread(Gate *gate, Layout layout)
{
    for (size_t i = 0; i < layout.gpus; i++) {
        layout.shares[i] = 1;
    }
    Trial trial = {.layout = layout};
    size_t layers = MIN(berth_v1_ModelInfo_layers(gate->info), UINT16_MAX);
    for (size_t dealt = layout.gpus; dealt <= layers; dealt++) {
        trial.layout.shares[find_roomiest(gate, &trial)]++;
    }
    trial = trial_run(gate, trial.layout);
    while (trial.plan && move_layer(gate, &trial)) {
    }
    return trial.layout;
}

/* A GPU with room as it is goes before a larger one on which other models would have to go. */
static Layout pick_one_gpu(Gate *gate, Layout layout)
{
    const Target *targets = gate->targets.items;
    const Amounts *free_now = &gate->input->free_now;
    Layout freest = layout;
    for (size_t i = 1; i < gate->targets.count; i++) {
        if (free_now->bytes[targets[i].pool] > free_now->bytes[targets[freest.first_gpu].pool]) {
            freest.first_gpu = i;
        }
    }
    Trial trial = freest.first_gpu ? trial_run(gate, freest) : (Trial){0};
    return trial_fits(&trial, free_now) ? freest : layout;
}

static bool is_better(const Gate *gate, const Trial *trial, const Trial *other)
{
    if (trial_can_run(gate, other)) {
        return trial_can_run(gate, trial) &&
               trial->layout.cache_tokens > other->layout.cache_tokens;
    }
    return !other->plan || trial_shortage(gate, trial) < trial_shortage(gate, other);
}

Trial layout_on_gpus(Gate *gate, Layout layout, Range range)
{
    size_t chosen = 0;
    berth_v1_ModelSettings_gpus(gate->input->settings, &chosen);
    layout.cache_tokens = gate->input->wants_largest ? range.most : range.fair;
    layout.first_gpu = 0;
    Trial best = {0};
    for (layout.gpus = chosen ? gate->targets.count : 1; layout.gpus <= gate->targets.count;
         layout.gpus++) {
        Layout placed = layout.gpus > 1 ? spread(gate, layout) : pick_one_gpu(gate, layout);
        Trial trial = layout_size_cache(gate, placed, range);
        best = is_better(gate, &trial, &best) ? trial : best;
        if (trial_can_run(gate, &best) && best.layout.cache_tokens >= layout.cache_tokens) {
            break;
        }
    }
    return best;
}
