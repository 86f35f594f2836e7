/* The artifact bus: modules publish under open keys, and each subscriber reads at its own cadence
 * from its own bounded queue.
 *
 * A bus belongs to one thread, does no I/O and reads no clock. Times are in milliseconds. */
#pragma once

#include "base/schema.h"

typedef struct Bus Bus;
typedef struct Subscriber Subscriber;

enum { BUS_QUEUE_SIZE = 256, BUS_MOST_KEYS = 1024 };
#define BUS_NEVER UINT64_MAX

/* The artifact lasts for the call. Return false to get nothing more until bus_resume(). A handler
 * may publish, subscribe and unsubscribe. */
typedef bool (*ArtifactHandler)(void *owner, const berth_v1_Publication *artifact);

/* `wake` asks for a bus_tick() soon. Handlers run only within that. */
Bus *bus_open(void (*wake)(void *owner), void *owner);
void bus_close(Bus *bus);

/* Copies the artifact. Fails on an empty key, or on one key too many. */
bool bus_publish(Bus *bus, const berth_v1_Publication *artifact, berth_error *error);

/* Fails if the subscription states no cadence, or lacks what its cadence needs. */
Subscriber *bus_subscribe(Bus *bus, const berth_v1_Subscription *subscription,
                          ArtifactHandler handler, void *owner, berth_error *error);
void bus_unsubscribe(Bus *bus, Subscriber *subscriber);
void bus_resume(Bus *bus, Subscriber *subscriber);

/* Multiplies every interval that is not steady, from its next tick on. */
void bus_stretch(Bus *bus, unsigned factor);

/* Delivers what is due. Returns the time of the next tick, or BUS_NEVER. */
uint64_t bus_tick(Bus *bus, uint64_t now);

/* For Berth's own modules, which must not fail, however many keys others use. `key` may be NULL. */
void bus_announce(Bus *bus, const berth_v1_Publication *artifact);
Subscriber *bus_follow(Bus *bus, const char *key, berth_v1_Cadence cadence, uint32_t interval_ms,
                       ArtifactHandler handler, void *owner);
