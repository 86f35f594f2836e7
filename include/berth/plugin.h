/* The engine ABI. This header is its specification.
 *
 * A plugin exports one function, which returns a constant descriptor. It needs no symbol from
 * its host. Everything that crosses is an encoded message from idl/, so a new option never changes
 * the ABI; <berth/codec.h> reads and writes those messages.
 *
 * Structs only grow at the end, with a new minor version. The host reads `size` and treats
 * whatever lies beyond it as NULL.
 *
 * Threads: a [blocking] operation runs on a pool thread and may take long; several may run at
 * once. A [prompt] operation runs on the host's one loop thread and must return without waiting.
 */
#ifndef BERTH_PLUGIN_H
#define BERTH_PLUGIN_H

#include <berth/common.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BERTH_ABI_MAJOR 1
#define BERTH_ABI_MINOR 1

typedef enum berth_log_level {
    BERTH_LOG_DEBUG,
    BERTH_LOG_INFO,
    BERTH_LOG_WARNING,
    BERTH_LOG_ERROR,
} berth_log_level;

/* Services for the engine. Callable from any thread for as long as the plugin is loaded. */
typedef struct berth_host {
    uint32_t size;
    /* One line, with no newline. Never log a prompt or an answer. */
    void (*log)(berth_log_level level, const char *line);
    /* Nanoseconds on a clock that never goes back. */
    uint64_t (*now)(void);
    /* Bytes of system memory, read afresh, as the gate counts them: within a container's limit. */
    void (*read_memory)(uint64_t *total, uint64_t *free);
} berth_host;

/* Takes an operation's result: one berth.v1.Reply, which it copies. Valid until the operation
 * returns. Writing nothing counts as an empty success. */
typedef struct berth_reply {
    void (*write)(struct berth_reply *reply, berth_bytes message);
} berth_reply;

/* Takes one stream's events. Callable from any thread, one call at a time, from the start of
 * `open` until the last event. */
typedef struct berth_sink {
    /* Copies one berth.v1.Event. `last` is true for `done` and `error`, and for nothing else.
     * The host may call `close` even before the last `emit` returns: hold no lock of the
     * stream's own during that call, and do not touch the stream after it. */
    void (*emit)(struct berth_sink *sink, berth_bytes event, bool last);
    /* False while the reader is behind: produce no more for this stream until `resume`. Events
     * already made, and the last event, may always be emitted. */
    bool (*has_credit)(struct berth_sink *sink);
} berth_sink;

/* The engine defines these two. */
typedef struct berth_engine_model berth_engine_model;
typedef struct berth_engine_stream berth_engine_stream;

typedef struct berth_engine {
    /* These three keep their place in every version. */
    uint16_t abi_major;
    uint16_t abi_minor;
    uint32_t size;

    /* Lower-case letters, digits, '-' and '_'. */
    const char *name;
    const char *version;
    int32_t priority;

    /* Lists that end in NULL; a NULL list is empty. See berth.v1.Capabilities. Runtimes are
     * written as users see them: "cpu", "cuda". */
    const char *const *kinds;
    const char *const *runtimes;
    const char *const *native_formats;
    const char *const *readable_formats;
    const char *const *features;

    /* [blocking] Runs before any other operation in each process, and may run again. Takes a
     * CheckRequest. Replies `check`, or `error` to decline this machine. */
    void (*check)(const berth_host *host, berth_bytes request, berth_reply *reply);

    /* [blocking] Takes a ModelSpec. Replies `info`, or an `error` that says what is wrong with
     * the files. */
    void (*inspect)(berth_bytes spec, berth_reply *reply);

    /* [blocking, optional] Takes a ModelSpec. Replies `plan`: the memory that `load` would take,
     * found without taking it. Without this, Berth estimates from the files' size. */
    void (*plan)(berth_bytes spec, berth_reply *reply);

    /* [blocking] Takes a ModelSpec. Replies `loaded`, or replies `error` and returns NULL. */
    berth_engine_model *(*load)(berth_bytes spec, berth_reply *reply);

    /* [blocking] Called once, after `close` of the model's last stream. */
    void (*unload)(berth_engine_model *model);

    /* [prompt] Takes a Request, whose bytes last only for the call. To refuse, reply `error` and
     * return NULL without using the sink. Otherwise the sink must get exactly one last event. */
    berth_engine_stream *(*open)(berth_engine_model *model, berth_bytes request, berth_sink *sink,
                                 berth_reply *reply);

    /* `send`, `resume` and `cancel` can cross the last event: until `close`, expect them in any
     * state. */

    /* [prompt, optional] Takes an Input. */
    void (*send)(berth_engine_stream *stream, berth_bytes input);

    /* [prompt] The sink has credit again. */
    void (*resume)(berth_engine_stream *stream);

    /* [prompt] Stop the work soon, credit or not, and end with the error `cancelled`. */
    void (*cancel)(berth_engine_stream *stream);

    /* [prompt] Frees the stream. Called once, after its last event. */
    void (*close)(berth_engine_stream *stream);

    /* [prompt, optional] Replies `report`. */
    void (*report)(berth_engine_model *model, berth_reply *reply);

    /* [prompt, optional] Memory is short: give back, soon, what no open stream needs. */
    void (*trim)(berth_engine_model *model);

    /* [prompt, optional, since 1.1] Other models are busy on the CPU too: use at most so many
     * threads from now on. 0 lifts the limit. */
    void (*limit_threads)(berth_engine_model *model, uint32_t threads);
} berth_engine;

/* The entry: `BERTH_PLUGIN(descriptor)`, once, at file scope. It must do nothing but return.
 * A static build gives each engine's entry its own name. */
#ifndef BERTH_PLUGIN_ENTRY
#define BERTH_PLUGIN_ENTRY berth_plugin_entry
#endif

#define BERTH_PLUGIN(descriptor)                               \
    BERTH_EXPORT const berth_engine *BERTH_PLUGIN_ENTRY(void); \
    const berth_engine *BERTH_PLUGIN_ENTRY(void)               \
    {                                                          \
        return &(descriptor);                                  \
    }

/* The first fields of a descriptor's initialiser. */
#define BERTH_ENGINE_HEADER \
    .abi_major = BERTH_ABI_MAJOR, .abi_minor = BERTH_ABI_MINOR, .size = sizeof(berth_engine)

#ifdef __cplusplus
}
#endif

#endif
