/* A complete engine, which brings the kind "spellcheck" and the format "words".
 *
 * A model is a list of words, one to a line. A request's payload is a text, and each word of it
 * that the list lacks comes back as one event. The work is so light that it is done on the host's
 * thread; an engine that computes would hand it to a thread of its own. */
#include <berth/codec.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char BETWEEN_WORDS[] = " \t\r\n.,;:!?\"()";

struct berth_engine_model {
    berth_buffer text;
    char **words; /* Into `text`, sorted. */
    size_t count;
};

struct berth_engine_stream {
    const berth_engine_model *model;
    berth_sink *sink; /* NULL once the last event is out. */
    upb_Arena *arena;
    char *rest;
};

static void check(const berth_host *host, berth_bytes request, berth_reply *reply)
{
    /* It runs anywhere. To decline a machine, reply with an error. */
}

static bool read_list(berth_bytes spec_bytes, berth_buffer *text, berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_ModelSpec *spec = BERTH_DECODE(ModelSpec, spec_bytes, arena);
    size_t count = 0;
    const berth_v1_ModelFile *const *files =
        berth_model_files(berth_v1_ModelSpec_model(spec), &count, arena);
    const char *path = berth_text_copy(arena, berth_v1_ModelFile_path(files[0])).data;
    FILE *file = fopen(path, "r");
    if (file) {
        char line[256];
        berth_buffer_add_text(text, "");
        while (fgets(line, sizeof line, file)) {
            berth_buffer_add_text(text, line);
        }
        berth_buffer_drop(text, strncmp(text->data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0);
        fclose(file);
    } else {
        BERTH_FAIL(error, BAD_MODEL, "cannot read %s: %s", path, strerror(errno));
    }
    upb_Arena_Free(arena);
    return text->data != NULL;
}

static void inspect(berth_bytes spec, berth_reply *reply)
{
    berth_buffer text = {0};
    berth_error error;
    if (!read_list(spec, &text, &error)) {
        berth_reply_error(reply, &error);
        return;
    }
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Reply *result = berth_v1_Reply_new(arena);
    berth_v1_ModelInfo_add_kinds(berth_v1_Reply_mutable_info(result, arena),
                                 berth_text("spellcheck"), arena);
    berth_reply_with(reply, result, arena);
    upb_Arena_Free(arena);
    berth_buffer_free(&text);
}

static int compare_words(const void *a, const void *b)
{
    return strcasecmp(*(char *const *)a, *(char *const *)b);
}

static berth_engine_model *load(berth_bytes spec, berth_reply *reply)
{
    berth_engine_model *model = BERTH_NEW(berth_engine_model);
    berth_error error;
    if (!read_list(spec, &model->text, &error)) {
        berth_reply_error(reply, &error);
        free(model);
        return NULL;
    }
    model->words = berth_alloc((model->text.size / 2) + 1, sizeof(char *));
    char *rest = model->text.data;
    for (char *word = NULL; (word = strtok_r(rest, BETWEEN_WORDS, &rest));) {
        model->words[model->count++] = word;
    }
    qsort(model->words, model->count, sizeof(char *), compare_words);
    return model;
}

static void unload(berth_engine_model *model)
{
    berth_buffer_free(&model->text);
    free(model->words);
    free(model);
}

/* Emits until the text ends or the reader falls behind. The host calls it again once the reader
 * has caught up. */
static void resume(berth_engine_stream *stream)
{
    const berth_engine_model *model = stream->model;
    while (stream->sink && stream->sink->has_credit(stream->sink)) {
        char *word = strtok_r(stream->rest, BETWEEN_WORDS, &stream->rest);
        if (word && bsearch(&word, model->words, model->count, sizeof(char *), compare_words)) {
            continue;
        }
        berth_sink *sink = stream->sink;
        berth_v1_Event *event = berth_v1_Event_new(stream->arena);
        if (word) {
            berth_v1_Event_set_payload(event, berth_text(word));
        } else {
            berth_v1_Event_mutable_done(event, stream->arena);
            stream->sink = NULL;
        }
        berth_emit(sink, event, stream->arena);
    }
}

static berth_engine_stream *open_stream(berth_engine_model *model, berth_bytes request_bytes,
                                        berth_sink *sink, berth_reply *reply)
{
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_Request *request = BERTH_DECODE(Request, request_bytes, arena);
    if (!request || !berth_v1_Request_has_payload(request)) {
        berth_error error;
        BERTH_FAIL(&error, INVALID_REQUEST, "a spellcheck request needs a text as its payload");
        berth_reply_error(reply, &error);
        upb_Arena_Free(arena);
        return NULL;
    }
    berth_engine_stream *stream = BERTH_NEW(berth_engine_stream);
    char *text = (char *)berth_text_copy(arena, berth_v1_Request_payload(request)).data;
    *stream = (berth_engine_stream){.model = model, .sink = sink, .arena = arena, .rest = text};
    resume(stream);
    return stream;
}

static void cancel(berth_engine_stream *stream)
{
    berth_sink *sink = stream->sink;
    if (sink) {
        stream->sink = NULL;
        berth_error error;
        BERTH_FAIL(&error, CANCELLED, "the request was cancelled");
        berth_emit_error(sink, &error);
    }
}

static void close_stream(berth_engine_stream *stream)
{
    upb_Arena_Free(stream->arena);
    free(stream);
}

static const berth_engine ENGINE = {
    BERTH_ENGINE_HEADER,
    .name = "spellcheck",
    .version = "1.0",
    .priority = 50,
    .kinds = (const char *const[]){"spellcheck", NULL},
    .native_formats = (const char *const[]){"words", NULL},
    .check = check,
    .inspect = inspect,
    .load = load,
    .unload = unload,
    .open = open_stream,
    .resume = resume,
    .cancel = cancel,
    .close = close_stream,
};

BERTH_PLUGIN(ENGINE)
