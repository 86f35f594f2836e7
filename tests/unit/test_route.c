#include "route/engine_route.h"

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#define ENGINE(name, priority, capabilities) \
    "{'name': '" name "', 'priority': " #priority ", 'capabilities': {" capabilities "}}"
#define CHATS "'kinds': ['generate'], "
#define NATIVE "'nativeFormats': ['gguf']"
#define READS "'readableFormats': ['gguf']"
#define ON(runtime) ", 'runtimes': ['RUNTIME_" #runtime "']"

/* The host has a CPU and CUDA. */
static const struct {
    const char *engines[4];
    const char *request;
    const char *transcript;
} CASES[] = {
    {{ENGINE("a", 50, CHATS NATIVE), ENGINE("b", 100, CHATS NATIVE)}, "", "b! b=110 a=60"},
    /* A native format is worth 10, and a tie goes by priority and then by name. */
    {{ENGINE("a", 95, CHATS NATIVE), ENGINE("b", 100, CHATS READS)}, "", "a! a=105 b=100"},
    {{ENGINE("a", 90, CHATS NATIVE), ENGINE("b", 100, CHATS READS)}, "", "b! b=100 a=100"},
    {{ENGINE("b", 9, CHATS READS), ENGINE("ab", 9, CHATS READS), ENGINE("a", 9, CHATS READS)},
     "",
     "a! a=9 ab=9 b=9"},
    /* A preferred runtime is worth 30, where it is both declared and present. */
    {{ENGINE("a", 75, CHATS READS ON(CUDA)), ENGINE("b", 100, CHATS READS ON(CPU)),
      ENGINE("c", 80, CHATS READS)},
     ", 'routing': {'preferredRuntime': 'RUNTIME_CUDA'}",
     "a! a=105 b=100 c=80"},
    {{ENGINE("a", 75, CHATS READS ", 'runtimes': ['RUNTIME_METAL', 'RUNTIME_CPU']")},
     ", 'routing': {'preferredRuntime': 'RUNTIME_METAL'}",
     "a! a=75"},
    /* Rejections. */
    {{ENGINE("a", 3, "'kinds': ['embed'], " NATIVE),
      ENGINE("b", 2, CHATS "'nativeFormats': ['onnx']"), ENGINE("c", 1, CHATS NATIVE ON(METAL)),
      ENGINE("d", -5, CHATS READS)},
     "",
     "d! d=-5 a(lacks the kind 'generate') b(cannot read the format 'gguf') "
     "c(needs a runtime that this machine lacks: metal)"},
    {{ENGINE("a", 2, CHATS NATIVE), ENGINE("b", 1, CHATS NATIVE ", 'features': ['resume']")},
     ", 'features': ['resume']",
     "b! b=11 a(lacks the feature 'resume')"},
    {{"{'name': 'a', 'problem': {'code': 'ERROR_CODE_DECLINED', 'message': 'no NPU'}}"},
     "",
     "no engine can run m; a: declined: no NPU! a(declined: no NPU)"},
    {{NULL}, "", "no engine can run m; none is installed!"},
    /* Pins. */
    {{ENGINE("a", 1, CHATS READS), ENGINE("b", 100, CHATS NATIVE)},
     ", 'routing': {'engine': 'a'}",
     "a! a=1 b=110"},
    {{ENGINE("a", 1, CHATS READS ON(METAL)), ENGINE("b", 100, CHATS NATIVE)},
     ", 'routing': {'engine': 'a', 'allowFallback': true}",
     "b! b=110 a(needs a runtime that this machine lacks: metal)"},
    {{ENGINE("b", 100, CHATS NATIVE)},
     ", 'routing': {'engine': 'a'}",
     "the pinned engine 'a' cannot run m; b: could, with 'Berth-Fallback: allow'; no engine has "
     "that name! b=110"},
};

static void *parse(const char *type, const char *text, upb_Arena *arena)
{
    char *json = (char *)berth_text_copy(arena, berth_text(text)).data;
    for (char *quote = json; (quote = strchr(quote, '\''));) {
        *quote = '"';
    }
    berth_error error;
    void *message = schema_from_json(type, berth_text(json), arena, &error);
    assert_non_null(message);
    return message;
}

static void expect_transcript(const RouteInput *input, const char *expected, upb_Arena *arena)
{
    const berth_v1_RouteDecision *decision = route_engine(input, arena);
    const berth_v1_Error *refusal = berth_v1_RouteDecision_refusal(decision);
    upb_StringView outcome =
        refusal ? berth_v1_Error_message(refusal) : berth_v1_RouteDecision_engine(decision);
    berth_buffer text = {0};
    berth_buffer_format(&text, "%.*s!", BERTH_TEXT_ARGS(outcome));
    size_t count = 0;
    const berth_v1_RouteCandidate *const *all = berth_v1_RouteDecision_candidates(decision, &count);
    for (size_t i = 0; i < count; i++) {
        upb_StringView rejection = berth_v1_RouteCandidate_rejection(all[i]);
        berth_buffer_format(&text, " %.*s",
                            BERTH_TEXT_ARGS(berth_v1_RouteCandidate_engine(all[i])));
        if (rejection.size) {
            berth_buffer_format(&text, "(%.*s)", BERTH_TEXT_ARGS(rejection));
        } else {
            berth_buffer_format(&text, "=%d", berth_v1_RouteCandidate_score(all[i]));
        }
    }
    assert_string_equal(text.data, expected);
    berth_buffer_free(&text);
}

static void decisions_do_not_depend_on_the_engines_order(void **state)
{
    upb_Arena *arena = upb_Arena_New();
    for (size_t i = 0; i < sizeof CASES / sizeof CASES[0]; i++) {
        const berth_v1_EngineInfo *engines[8];
        size_t count = 0;
        while (count < 4 && CASES[i].engines[count]) {
            count++;
        }
        for (size_t j = 0; j < count; j++) {
            engines[j] = engines[j + count] = parse("EngineInfo", CASES[i].engines[j], arena);
        }
        RouteInput input = {
            .engine_count = count,
            .hardware =
                parse("HardwareProfile", "{'runtimes': ['RUNTIME_CPU', 'RUNTIME_CUDA']}", arena),
            .model = parse("Model", "{'name': 'm', 'format': 'gguf'}", arena),
            .request = parse(
                "Request",
                berth_text_format(arena, "{'kind': 'generate'%s}", CASES[i].request).data, arena),
        };
        for (size_t first = 0; first <= count; first++) {
            input.engines = engines + first;
            expect_transcript(&input, CASES[i].transcript, arena);
        }
    }
    upb_Arena_Free(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decisions_do_not_depend_on_the_engines_order)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
