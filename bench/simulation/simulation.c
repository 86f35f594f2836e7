#include "simulation.h"

#include "grid/announcer.h"
#include "grid/survey.h"

#include <berth/v1/peer.upb.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <uv.h>

static const unsigned SPEEDS[] = {1, FASTEST, 1, 2};
static const double TICK_SECONDS = 0.005;
static const double MEAN_THINKING_SECONDS = 8;
static const double ROUND_TRIP_SECONDS = 1e-3;
enum { CACHE_TOKENS = 100000, OPENING_TOKENS = 2000, MOST_TURNS = 20, MOST_MESSAGE_TOKENS = 4000 };

typedef struct World World;

/* Someone who has one conversation after another. */
typedef struct {
    World *world;
    double due; /* Infinite while a turn is under way. */
    uint64_t conversation;
    size_t turns_left;
    uint32_t message_tokens[2 * MOST_TURNS];
    size_t messages;
} User;

struct World {
    const Scenario *scenario;
    uint64_t random;
    Machine *machines;
    User *users;
    size_t user_count;
    Directory directory;
    Marker *marker;
    char text[MOST_MESSAGE_TOKENS * TOKEN_BYTES];

    Findings findings;
    berth_buffer first_tokens; /* Of doubles. */
    berth_buffer decisions;
    double prompt_tokens;
    double cached_tokens;
    double announcements;
    double announced_bytes;
};

static double uniform(World *world)
{
    world->random = (world->random * 6364136223846793005) + 1442695040888963407;
    return (double)(world->random >> 11) / (double)(1ULL << 53);
}

static double exponential(World *world, double mean)
{
    return -mean * log1p(-uniform(world));
}

static bool is_counted(const World *world, double time)
{
    return time >= world->scenario->seconds / 3 && time < world->scenario->seconds;
}

static uint32_t add_message(User *user, uint32_t least, double mean)
{
    double tokens = fmin(least + exponential(user->world, mean), (double)MOST_MESSAGE_TOKENS);
    return user->message_tokens[user->messages++] = (uint32_t)tokens;
}

/* Every message has the same text, so it is the scope that sets conversations apart. */
static berth_v1_Request *make_request(User *user, Turn *turn, upb_Arena *arena)
{
    if (!user->turns_left) {
        user->turns_left = 1 + (size_t)(uniform(user->world) * (double)MOST_TURNS);
        user->conversation = user->world->random;
        user->messages = 0;
    }
    user->turns_left--;
    add_message(user, user->messages ? 8 : OPENING_TOKENS, 300);
    berth_v1_Request *request = berth_v1_Request_new(arena);
    berth_v1_Request_set_kind(request, berth_text("generate"));
    berth_v1_Request_set_cache_scope(
        request, berth_text_format(arena, "%llu", (unsigned long long)user->conversation));
    berth_v1_Generate *generate = berth_v1_Request_mutable_generate(request, arena);
    for (size_t i = 0; i < user->messages; i++) {
        upb_StringView text = {user->world->text, (size_t)user->message_tokens[i] * TOKEN_BYTES};
        berth_v1_Message_set_text(berth_v1_Generate_add_messages(generate, arena), text);
        turn->prompt_tokens += user->message_tokens[i];
    }
    turn->conversation = user->conversation;
    turn->answer_tokens = add_message(user, 8, 150);
    return request;
}

static const NodeView *decide(World *world, Errand *errand, double now, upb_Arena *arena)
{
    uint64_t start = uv_hrtime();
    size_t count = 0;
    errand->trail = marker_trace(world->marker, errand->request, errand->digest, arena);
    NodeView *views =
        survey_nodes(&world->directory, errand, (uint64_t)(now * 1000), &count, arena);
    Job job = survey_job(errand);
    const NodeView *view = route_node(views, count, &job);
    double seconds = (double)(uv_hrtime() - start) / 1e9;
    if (is_counted(world, now)) {
        berth_buffer_add(&world->decisions, &seconds, sizeof seconds);
    }
    return view;
}

static void send_turn(User *user, double now)
{
    World *world = user->world;
    upb_Arena *arena = upb_Arena_New();
    Turn *turn = BERTH_NEW(Turn);
    *turn = (Turn){.owner = user, .arena = upb_Arena_New(), .sent_at = now};
    Errand errand = {.request = make_request(user, turn, arena),
                     .digest = berth_text(SIMULATED_DIGEST)};
    const NodeView *view = decide(world, &errand, now, arena);
    turn->label = berth_text_copy(turn->arena, errand.trail.label);
    turn->reservation = (Reservation){view->id, berth_text(SIMULATED_MODEL),
                                      errand.trail.prompt_bytes - view->cached_bytes};
    directory_reserve(&world->directory, &turn->reservation);
    directory_confirm(&world->directory, &turn->reservation);
    Machine *machine = &world->machines[view->id - 1];
    machine_submit(machine, turn, now);
    user->due = INFINITY;
    if (is_counted(world, now)) {
        Findings *findings = &world->findings;
        findings->turns++;
        findings->turns_by_speed[machine->speed]++;
        findings->longest_queue =
            MAX(findings->longest_queue, machine->turns.count - machine->running);
    }
    upb_Arena_Free(arena);
}

static void on_done(Turn *turn, double now)
{
    User *user = turn->owner;
    World *world = user->world;
    directory_release(&world->directory, &turn->reservation);
    user->due = now + exponential(world, MEAN_THINKING_SECONDS);
    if (is_counted(world, turn->sent_at)) {
        double seconds = turn->first_token_at - turn->sent_at;
        berth_buffer_add(&world->first_tokens, &seconds, sizeof seconds);
        world->prompt_tokens += turn->prompt_tokens;
        world->cached_tokens += turn->cached_tokens;
    }
}

static void announce(World *world, Machine *machine, double now)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Notice *notice = berth_v1_Notice_new(arena);
    berth_v1_Notice_set_announcement(notice, machine_announce(machine, now, arena));
    berth_bytes bytes = BERTH_ENCODE(Notice, notice, arena);
    const berth_v1_Announcement *heard =
        berth_v1_Notice_announcement(BERTH_DECODE(Notice, bytes, arena));
    listing_measure(directory_upsert(&world->directory, machine->id, heard, (uint64_t)(now * 1000)),
                    berth_v1_LATENCY_CLASS_MESH, ROUND_TRIP_SECONDS, false);
    if (is_counted(world, now)) {
        world->announcements++;
        world->announced_bytes += (double)bytes.size;
    }
    upb_Arena_Free(arena);
}

/* Returns whether any node has work, or news. */
static bool tick(World *world, double now)
{
    bool is_busy = false;
    double pause = (double)announcer_pause_ms(world->scenario->nodes - 1) / 1000;
    for (size_t i = 0; i < world->scenario->nodes; i++) {
        Machine *machine = &world->machines[i];
        machine_run(machine, now, on_done);
        double silence = now - machine->announced_at;
        if (silence >= pause && (machine->has_changed || silence * 1000 >= (double)HEARTBEAT_MS)) {
            announce(world, machine, now);
        }
        is_busy |= machine->turns.count || machine->has_changed;
    }
    for (size_t i = 0; i < world->user_count && now < world->scenario->seconds; i++) {
        if (world->users[i].due <= now) {
            send_turn(&world->users[i], now);
        }
    }
    return is_busy;
}

static void populate(World *world)
{
    const Scenario *scenario = world->scenario;
    world->machines = berth_alloc(scenario->nodes, sizeof(Machine));
    for (size_t i = 0; i < scenario->nodes; i++) {
        Machine *machine = &world->machines[i];
        machine_open(machine, i + 1, SPEEDS[i % COUNT_OF(SPEEDS)], CACHE_TOKENS);
        announce(world, machine, 0);
        /* Real nodes do not start at one instant, and so do not speak at one either. */
        machine->announced_at = -uniform(world) * (double)HEARTBEAT_MS / 1000;
        world->user_count += (size_t)machine->speed * scenario->conversations_per_speed;
    }
    world->users = berth_alloc(world->user_count, sizeof(User));
    for (size_t i = 0; i < world->user_count; i++) {
        world->users[i] = (User){world, .due = uniform(world) * scenario->seconds / 6};
    }
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Frees the samples. */
static double take_quantile(berth_buffer *samples, double share)
{
    double *values = (double *)samples->data;
    size_t count = samples->size / sizeof *values;
    if (!values) {
        return NAN;
    }
    qsort(values, count, sizeof *values, ascending);
    double value = values[(size_t)(share * (double)count)];
    berth_buffer_free(samples);
    return value;
}

static void conclude(World *world)
{
    Findings *findings = &world->findings;
    size_t nodes = world->scenario->nodes;
    double node_seconds = (double)nodes * world->scenario->seconds * 2 / 3;
    findings->first_token_p90_seconds = take_quantile(&world->first_tokens, 0.9);
    findings->decision_median_seconds = take_quantile(&world->decisions, 0.5);
    findings->cached_share = world->cached_tokens / world->prompt_tokens;
    findings->announcements_per_second = world->announcements / node_seconds;
    findings->sent_bytes_per_second = world->announced_bytes * (double)(nodes - 1) / node_seconds;
    findings->marks_agree = true;
    for (Machine *machine = world->machines; machine < world->machines + nodes; machine++) {
        const Listing *heard = directory_get(&world->directory, machine->id);
        MarkSet own = directory_get(&machine->own, machine->id)->marks;
        findings->reservations_left += heard->reservations.count;
        findings->marks_agree &=
            own.count == heard->marks.count &&
            (!own.count || !memcmp(own.items, heard->marks.items, own.count * sizeof *own.items));
        machine_close(machine);
    }
}

Findings simulate(const Scenario *scenario)
{
    World world = {scenario, scenario->seed, .marker = marker_open(berth_text("simulated"))};
    populate(&world);
    bool is_busy = false;
    for (uint64_t i = 1; is_busy || (double)(i - 1) * TICK_SECONDS <= scenario->seconds; i++) {
        is_busy = tick(&world, (double)i * TICK_SECONDS);
    }
    conclude(&world);
    directory_free(&world.directory);
    marker_close(world.marker);
    free(world.machines);
    free(world.users);
    return world.findings;
}
