/* Berth in your own program: the same router, gate and engines as `berth serve`, with no HTTP.
 *
 * Requests, events, queries and answers are the messages of idl/, as proto3 JSON or as protobuf.
 * Every function may be called from any thread. A function that takes a `berth_error` fills it
 * when it returns false or NULL.
 *
 * Handlers run on Berth's one thread, and must not wait. From a handler you may open, steer and
 * close streams, but not call berth_query(), berth_chat(), berth_read() or berth_destroy(). */
#ifndef BERTH_H
#define BERTH_H

#include <berth/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct berth berth;
typedef struct berth_stream berth_stream;

typedef enum berth_encoding { BERTH_JSON, BERTH_PROTOBUF } berth_encoding;

BERTH_EXPORT const char *berth_version(void);

/* "model_not_found". The text lasts until this thread's next call of this function. */
BERTH_EXPORT const char *berth_error_name(const berth_error *error);

/* `settings` is NULL, or a berth.v1.Settings as JSON, which outranks BERTH_* and config.yaml.
 * Engines run in this process, unless it has "workers": true. */
BERTH_EXPORT berth *berth_create(const char *settings, berth_error *error);

/* Unloads every model. Close all streams first. */
BERTH_EXPORT void berth_destroy(berth *self);

/* Chat */

typedef struct berth_message {
    const char *role; /* "system", "user" or "assistant". */
    const char *text;
} berth_message;

/* Gets the answer piece by piece, on the caller's thread. Return false to stop it. */
typedef bool (*berth_text_handler)(void *user, const char *text);

/* Returns when the answer is complete or was stopped. */
BERTH_EXPORT bool berth_chat(berth *self, const char *model, const berth_message *messages,
                             size_t count, berth_text_handler on_text, void *user,
                             berth_error *error);

/* Streams of any kind */

/* Gets one message, which lasts for the call; JSON ends in a NUL that `size` does not count.
 * Return false to pause the stream until berth_resume(). What is already under way still comes. */
typedef bool (*berth_handler)(void *user, berth_bytes message, bool last);

/* Sends a berth.v1.Request. Its berth.v1.Events go to `handler` or, if that is NULL, wait for
 * berth_read(). They end in exactly one `done` or `error`. A refused request has no events. */
BERTH_EXPORT berth_stream *berth_open(berth *self, berth_encoding encoding, berth_bytes request,
                                      berth_handler handler, void *user, berth_error *error);

typedef enum berth_read_result {
    BERTH_READ_MESSAGE,
    BERTH_READ_TIMEOUT,
    BERTH_READ_END, /* The last message was read before. */
} berth_read_result;

/* Waits for the next message, for ever if `timeout_ms` is negative. The message lasts until the
 * next read. One thread reads at a time. A stream that is not read pauses by itself. */
BERTH_EXPORT berth_read_result berth_read(berth_stream *stream, int timeout_ms,
                                          berth_bytes *message);

/* Sends a berth.v1.Input, in the stream's encoding. It waits while 4 MiB of earlier input are still
 * on their way to the engine. A handler cannot wait, and from 16 MiB on its stream fails. */
BERTH_EXPORT bool berth_send(berth_stream *stream, berth_bytes input, berth_error *error);

BERTH_EXPORT void berth_resume(berth_stream *stream);

/* Works in every state. A request's last event still comes; a subscription just ends. */
BERTH_EXPORT void berth_cancel(berth_stream *stream);

/* Cancels if need be, and frees the stream. Its handler is not called again. */
BERTH_EXPORT void berth_close(berth_stream *stream);

/* Hardware, engines, models, routes and fit */

/* Asks a berth.v1.Query and waits for its berth.v1.Answer, which berth_free() releases. */
BERTH_EXPORT bool berth_query(berth *self, berth_encoding encoding, berth_bytes query,
                              berth_bytes *answer, berth_error *error);
BERTH_EXPORT void berth_free(berth_bytes bytes);

/* Makes a model of one file, in place, and gives its name, which berth_free() releases. */
BERTH_EXPORT bool berth_add_model_file(berth *self, const char *path, berth_bytes *name,
                                       berth_error *error);

/* The artifact bus */

/* Takes a berth.v1.Subscription, and gives a stream of berth.v1.Publications. */
BERTH_EXPORT berth_stream *berth_subscribe(berth *self, berth_encoding encoding,
                                           berth_bytes subscription, berth_handler handler,
                                           void *user, berth_error *error);
BERTH_EXPORT bool berth_publish(berth *self, const char *key, const char *text, berth_error *error);

/* Engines */

/* Loads a plugin file, or each in a folder. Loading one again changes nothing. A file fails with
 * its engine's problem: `abi_mismatch`, `declined`, `duplicate` or `bad_plugin`; and in a static
 * build with `unsupported`. */
BERTH_EXPORT bool berth_load_plugin(berth *self, const char *path, berth_error *error);

/* Fails with `busy` while the engine has a model loaded. */
BERTH_EXPORT bool berth_unload_plugin(berth *self, const char *path, berth_error *error);

/* Adds an engine that this program defines. The descriptor must outlive `self`. */
BERTH_EXPORT bool berth_register_engine(berth *self, const berth_engine *engine,
                                        berth_error *error);

#ifdef __cplusplus
}
#endif

#endif
