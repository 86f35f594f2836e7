#include "inspect.h"

#include "gguf_file.h"
#include "spec.h"

#include <ctype.h>
#include <llama.h>
#include <string.h>

typedef struct {
    const Spec *spec;
    const struct gguf_context *header; /* The first shard's. */
    const char *architecture;
    TensorTally tally;
    berth_v1_ModelInfo *info;
} Inspection;

static const char *key_for(const Inspection *inspection, const char *suffix)
{
    return berth_text_format(inspection->spec->arena, "%s.%s", inspection->architecture, suffix)
        .data;
}

static bool lacks(const Inspection *inspection, const char *key, berth_error *error)
{
    return BERTH_FAIL(error, BAD_MODEL, "%s lacks the key '%s'",
                      file_name_of(inspection->spec->shards[0]), key);
}

static bool read_count(const Inspection *inspection, const char *suffix, uint32_t *count,
                       berth_error *error)
{
    const char *key = key_for(inspection, suffix);
    if (gguf_find_key(inspection->header, key) < 0) {
        return lacks(inspection, key, error);
    }
    return (gguf_file_number(inspection->header, key, count) && *count && *count <= INT32_MAX) ||
           BERTH_FAIL(error, BAD_MODEL, "in %s, the key '%s' is not a positive 32-bit number",
                      file_name_of(inspection->spec->shards[0]), key);
}

static bool read_shape(Inspection *inspection, berth_error *error)
{
    const char *name = file_name_of(inspection->spec->shards[0]);
    const char *type = gguf_file_text(inspection->header, "general.type");
    if (strcmp(inspection->architecture, "clip") == 0 || (type && strcmp(type, "adapter") == 0)) {
        return BERTH_FAIL(error, BAD_MODEL, "%s is %s, not a model that runs by itself", name,
                          type && strcmp(type, "adapter") == 0 ? "an adapter" : "a projector");
    }
    uint32_t number = 0;
    if (gguf_file_number(inspection->header, "split.count", &number) && number > 1 &&
        number != inspection->spec->shard_count) {
        return BERTH_FAIL(error, BAD_MODEL,
                          "%s is one of %u shards, which must keep names that end in "
                          "-00001-of-%05u.gguf and so on",
                          name, number, number);
    }
    if (!read_count(inspection, "block_count", &number, error)) {
        return false;
    }
    berth_v1_ModelInfo_set_layers(inspection->info, number);
    if (!read_count(inspection, "context_length", &number, error)) {
        return false;
    }
    berth_v1_ModelInfo_set_trained_context(inspection->info, number);
    if (gguf_file_number(inspection->header, key_for(inspection, "expert_count"), &number)) {
        berth_v1_ModelInfo_set_experts(inspection->info, number);
    }
    return true;
}

/* The file's own label if it has one, else the type that most of its bytes have. */
static upb_StringView find_quantization(const Inspection *inspection)
{
    uint32_t label = 0;
    const char *name = NULL;
    if (gguf_file_number(inspection->header, "general.file_type", &label)) {
        name = llama_ftype_name((enum llama_ftype)label);
    }
    if (!name || strstr(name, "unknown")) {
        size_t most = 0;
        for (size_t type = 0; type < GGML_TYPE_COUNT; type++) {
            const uint64_t *bytes = inspection->tally.bytes_by_type;
            most = bytes[type] > bytes[most] ? type : most;
        }
        name = ggml_type_name((enum ggml_type)most);
    }
    /* llama.cpp writes "all F32", "Q4_K - Medium" and "IQ2_S - 2.5 bpw". */
    name += strncmp(name, "all ", 4) == 0 ? 4 : 0;
    const char *dash = strstr(name, " - ");
    bool has_size = dash && isalpha((unsigned char)dash[3]);
    upb_StringView text =
        berth_text_format(inspection->spec->arena, "%.*s%s%.1s", (int)strcspn(name, " "), name,
                          has_size ? "_" : "", has_size ? dash + 3 : "");
    for (char *letter = (char *)text.data; *letter; letter++) {
        *letter = (char)toupper((unsigned char)*letter);
    }
    return text;
}

static void read_purpose(Inspection *inspection)
{
    uint32_t pooling = LLAMA_POOLING_TYPE_NONE;
    gguf_file_number(inspection->header, key_for(inspection, "pooling_type"), &pooling);
    int64_t causal = gguf_find_key(inspection->header, key_for(inspection, "attention.causal"));
    bool encodes = causal >= 0 && gguf_get_kv_type(inspection->header, causal) == GGUF_TYPE_BOOL &&
                   !gguf_get_val_bool(inspection->header, causal);
    const char *kind = "generate";
    int32_t category = inspection->spec->projector ? berth_v1_MODEL_CATEGORY_VISION_LANGUAGE
                                                   : berth_v1_MODEL_CATEGORY_LANGUAGE;
    if (pooling == LLAMA_POOLING_TYPE_RANK) {
        kind = "rerank";
        category = berth_v1_MODEL_CATEGORY_RERANKING;
    } else if (pooling != LLAMA_POOLING_TYPE_NONE || encodes) {
        kind = "embed";
        category = berth_v1_MODEL_CATEGORY_EMBEDDING;
    }
    berth_v1_ModelInfo_add_kinds(inspection->info, berth_text(kind), inspection->spec->arena);
    berth_v1_ModelInfo_set_category(inspection->info, category);
}

static bool describe(Inspection *inspection, berth_error *error)
{
    const Spec *spec = inspection->spec;
    inspection->architecture = gguf_file_text(inspection->header, "general.architecture");
    if (!inspection->architecture) {
        return lacks(inspection, "general.architecture", error);
    }
    if (!read_shape(inspection, error)) {
        return false;
    }
    for (size_t i = 1; i < spec->shard_count; i++) {
        if (!gguf_file_tally(spec->shards[i], &inspection->tally, error)) {
            return false;
        }
    }
    berth_v1_ModelInfo_set_quantization(inspection->info, find_quantization(inspection));
    if (spec->projector && !gguf_file_tally(spec->projector, &inspection->tally, error)) {
        return false;
    }
    upb_StringView title = berth_text(gguf_file_text(inspection->header, "general.name"));
    if (!title.size) {
        title = berth_text(file_name_of(spec->shards[0]));
        const char *dot = strrchr(title.data, '.');
        title.size = dot ? (size_t)(dot - title.data) : title.size;
    }
    berth_v1_ModelInfo_set_title(inspection->info, berth_text_mend(spec->arena, title));
    berth_v1_ModelInfo_set_architecture(
        inspection->info, berth_text_mend(spec->arena, berth_text(inspection->architecture)));
    berth_v1_ModelInfo_set_parameters(inspection->info, inspection->tally.parameters);
    read_purpose(inspection);
    return true;
}

void inspect_files(berth_bytes bytes, berth_reply *reply)
{
    Spec spec;
    berth_error error;
    Inspection inspection = {.spec = &spec};
    struct gguf_context *header = spec_read(&spec, bytes, &error)
                                      ? gguf_file_open(spec.shards[0], &inspection.tally, &error)
                                      : NULL;
    berth_v1_Reply *result = berth_v1_Reply_new(spec.arena);
    inspection.header = header;
    inspection.info = berth_v1_Reply_mutable_info(result, spec.arena);
    if (header && describe(&inspection, &error)) {
        berth_reply_with(reply, result, spec.arena);
    } else {
        berth_reply_error(reply, &error);
    }
    gguf_free(header);
    spec_free(&spec);
}
