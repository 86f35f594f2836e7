#include "bus/bus.h"

#include "base/list.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* One artifact, shared by the queues that hold it. */
typedef struct {
    upb_Arena *arena;
    berth_v1_Publication *artifact;
    size_t holders;
} Item;

struct Subscriber {
    upb_Arena *arena;
    const berth_v1_Subscription *wish;
    ArtifactHandler handler; /* NULL once unsubscribed; the next tick frees it. */
    void *owner;
    List queue;
    uint32_t missed;
    uint64_t next_tick; /* 0 until the first bus_tick() sets it. */
    bool paused;
    bool in_tick; /* A periodic subscriber paused before its tick's last artifact. */
};

struct Bus {
    void (*wake)(void *owner);
    void *owner;
    List subscribers;
    List latest; /* An Item for each key. */
    uint64_t published;
    unsigned stretch;
    Item bare_tick;
};

static void release(Item *item)
{
    if (--item->holders == 0) {
        upb_Arena_Free(item->arena);
        free(item);
    }
}

static void release_all(List *items)
{
    for (size_t i = 0; i < items->count; i++) {
        release(items->items[i]);
    }
    list_free(items);
}

static upb_StringView key_of(const Item *item)
{
    return berth_v1_Publication_key(item->artifact);
}

static bool drop_key(List *items, upb_StringView key)
{
    for (size_t i = 0; i < items->count; i++) {
        if (upb_StringView_IsEqual(key_of(items->items[i]), key)) {
            release(list_take(items, i));
            return true;
        }
    }
    return false;
}

static bool matches(upb_StringView pattern, upb_StringView key)
{
    if (pattern.size && pattern.data[pattern.size - 1] == '*') {
        pattern.size--;
        key.size = MIN(key.size, pattern.size);
    }
    return upb_StringView_IsEqual(pattern, key);
}

static void offer(Subscriber *subscriber, Item *item)
{
    size_t count = 0;
    const upb_StringView *patterns = berth_v1_Subscription_keys(subscriber->wish, &count);
    size_t at = 0;
    while (at < count && !matches(patterns[at], key_of(item))) {
        at++;
    }
    if (at == count) {
        return;
    }
    int32_t cadence = berth_v1_Subscription_cadence(subscriber->wish);
    if (cadence == berth_v1_CADENCE_PERIODIC || cadence == berth_v1_CADENCE_ON_ARTIFACT) {
        drop_key(&subscriber->queue, key_of(item));
    } else if (subscriber->queue.count == BUS_QUEUE_SIZE) {
        release(list_take(&subscriber->queue, 0));
        subscriber->missed++;
    }
    item->holders++;
    list_add(&subscriber->queue, item);
}

void bus_announce(Bus *bus, const berth_v1_Publication *artifact)
{
    drop_key(&bus->latest, berth_v1_Publication_key(artifact));
    Item *item = BERTH_NEW(Item);
    *item = (Item){.arena = upb_Arena_New(), .holders = 1};
    item->artifact = BERTH_CLONE(Publication, artifact, item->arena);
    berth_v1_Publication_set_number(item->artifact, ++bus->published);
    list_add(&bus->latest, item);
    for (size_t i = 0; i < bus->subscribers.count; i++) {
        offer(bus->subscribers.items[i], item);
    }
    bus->wake(bus->owner);
}

bool bus_publish(Bus *bus, const berth_v1_Publication *artifact, berth_error *error)
{
    upb_StringView key = berth_v1_Publication_key(artifact);
    if (!key.size) {
        return BERTH_FAIL(error, INVALID_REQUEST, "an artifact needs a key");
    }
    if (!drop_key(&bus->latest, key) && bus->latest.count >= BUS_MOST_KEYS) {
        return BERTH_FAIL(error, TOO_LARGE, "the bus holds %d keys at most", BUS_MOST_KEYS);
    }
    bus_announce(bus, artifact);
    return true;
}

static bool check_subscription(const berth_v1_Subscription *wish, berth_error *error)
{
    int32_t cadence = berth_v1_Subscription_cadence(wish);
    size_t keys = 0;
    berth_v1_Subscription_keys(wish, &keys);
    if (cadence < berth_v1_CADENCE_PERIODIC || cadence > berth_v1_CADENCE_MIXED) {
        return BERTH_FAIL(error, INVALID_REQUEST,
                          "a subscription must state its cadence: periodic, event_driven, "
                          "on_artifact or mixed");
    }
    bool ticks = cadence == berth_v1_CADENCE_PERIODIC || cadence == berth_v1_CADENCE_MIXED;
    if (ticks != (berth_v1_Subscription_interval_ms(wish) > 0)) {
        return BERTH_FAIL(error, INVALID_REQUEST, "the cadence %s %s interval_ms",
                          WORD(Cadence, cadence), ticks ? "needs an" : "takes no");
    }
    return keys || cadence == berth_v1_CADENCE_PERIODIC ||
           BERTH_FAIL(error, INVALID_REQUEST, "the cadence %s needs a key; '*' is every key",
                      WORD(Cadence, cadence));
}

Subscriber *bus_subscribe(Bus *bus, const berth_v1_Subscription *subscription,
                          ArtifactHandler handler, void *owner, berth_error *error)
{
    if (!check_subscription(subscription, error)) {
        return NULL;
    }
    Subscriber *subscriber = BERTH_NEW(Subscriber);
    *subscriber = (Subscriber){.arena = upb_Arena_New(), .handler = handler, .owner = owner};
    subscriber->wish = BERTH_CLONE(Subscription, subscription, subscriber->arena);
    if (berth_v1_Subscription_cadence(subscription) == berth_v1_CADENCE_ON_ARTIFACT) {
        for (size_t i = 0; i < bus->latest.count; i++) {
            offer(subscriber, bus->latest.items[i]);
        }
    }
    list_add(&bus->subscribers, subscriber);
    bus->wake(bus->owner);
    return subscriber;
}

Subscriber *bus_follow(Bus *bus, const char *key, berth_v1_Cadence cadence, uint32_t interval_ms,
                       ArtifactHandler handler, void *owner)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Subscription *wish = berth_v1_Subscription_new(arena);
    if (key) {
        berth_v1_Subscription_add_keys(wish, berth_text(key), arena);
    }
    berth_v1_Subscription_set_cadence(wish, cadence);
    berth_v1_Subscription_set_interval_ms(wish, interval_ms);
    berth_v1_Subscription_set_steady(wish, true);
    berth_error error;
    Subscriber *subscriber = bus_subscribe(bus, wish, handler, owner, &error);
    upb_Arena_Free(arena);
    return subscriber;
}

void bus_unsubscribe(Bus *bus, Subscriber *subscriber)
{
    subscriber->handler = NULL;
    bus->wake(bus->owner);
}

void bus_resume(Bus *bus, Subscriber *subscriber)
{
    if (subscriber->paused) {
        subscriber->paused = false;
        bus->wake(bus->owner);
    }
}

void bus_stretch(Bus *bus, unsigned factor)
{
    bus->stretch = factor;
}

/* Moves to the first tick after `now`, so that missed ticks are skipped and none drifts. */
static bool take_tick(const Bus *bus, Subscriber *subscriber, uint64_t now)
{
    uint64_t interval = berth_v1_Subscription_interval_ms(subscriber->wish);
    interval *= berth_v1_Subscription_steady(subscriber->wish) ? 1 : bus->stretch;
    if (!subscriber->next_tick) {
        subscriber->next_tick = interval ? now + interval : BUS_NEVER;
    }
    if (!interval || now < subscriber->next_tick) {
        return false;
    }
    subscriber->next_tick += ((now - subscriber->next_tick) / interval + 1) * interval;
    return true;
}

static void deliver(Subscriber *subscriber, Item *item)
{
    berth_v1_Publication_set_missed(item->artifact, subscriber->missed);
    subscriber->missed = 0;
    subscriber->paused = !subscriber->handler(subscriber->owner, item->artifact);
}

static bool is_reading(const Subscriber *subscriber)
{
    return subscriber->handler && !subscriber->paused;
}

static void serve(Bus *bus, Subscriber *subscriber, uint64_t now)
{
    bool due = take_tick(bus, subscriber, now);
    bool periodic = berth_v1_Subscription_cadence(subscriber->wish) == berth_v1_CADENCE_PERIODIC;
    if (!is_reading(subscriber) || (periodic && !due && !subscriber->in_tick)) {
        return;
    }
    bool bare = due && !(periodic && subscriber->queue.count);
    /* Only what is there now: a handler that publishes to itself must not keep the tick. */
    size_t left = subscriber->queue.count;
    for (; left && subscriber->queue.count && is_reading(subscriber); left--) {
        Item *item = list_take(&subscriber->queue, 0);
        deliver(subscriber, item);
        release(item);
    }
    subscriber->in_tick = left > 0;
    if (bare && is_reading(subscriber)) {
        deliver(subscriber, &bus->bare_tick);
    }
}

static void subscriber_free(Subscriber *subscriber)
{
    release_all(&subscriber->queue);
    upb_Arena_Free(subscriber->arena);
    free(subscriber);
}

uint64_t bus_tick(Bus *bus, uint64_t now)
{
    uint64_t next = BUS_NEVER;
    for (size_t i = 0; i < bus->subscribers.count;) {
        Subscriber *subscriber = bus->subscribers.items[i];
        serve(bus, subscriber, now);
        if (subscriber->handler) {
            next = MIN(next, subscriber->next_tick);
            i++;
        } else {
            subscriber_free(list_take(&bus->subscribers, i));
        }
    }
    return next;
}

Bus *bus_open(void (*wake)(void *owner), void *owner)
{
    Bus *bus = BERTH_NEW(Bus);
    *bus = (Bus){.wake = wake, .owner = owner, .stretch = 1, .bare_tick.arena = upb_Arena_New()};
    bus->bare_tick.artifact = berth_v1_Publication_new(bus->bare_tick.arena);
    return bus;
}

void bus_close(Bus *bus)
{
    for (size_t i = 0; i < bus->subscribers.count; i++) {
        subscriber_free(bus->subscribers.items[i]);
    }
    list_free(&bus->subscribers);
    release_all(&bus->latest);
    upb_Arena_Free(bus->bare_tick.arena);
    free(bus);
}
