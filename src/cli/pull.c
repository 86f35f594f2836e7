#include "pull/pull.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/meter.h"
#include "cli/output.h"
#include "cli/preview_fit.h"
#include "fit/gate.h"

typedef struct {
    Invocation *invocation;
    Meter meter;
} Puller;

/* Only the gate's own refusal stops a pull. */
static bool approve(void *context, berth_v1_Model *model, const berth_error *fault,
                    berth_error *error)
{
    Puller *puller = context;
    meter_clear(&puller->meter);
    Invocation check = *puller->invocation; /* Its error is not the pull's. */
    const berth_v1_Verdict *verdict =
        model ? preview_fit(&check, berth_v1_FitQuery_new(check.arena), model, ROOM_EMPTY) : NULL;
    if (!verdict) {
        log_warning("cannot tell whether the model would run here: %s",
                    model ? check.error.message : fault->message);
    }
    if (!verdict || verdict_passes(verdict)) {
        return true;
    }
    verdict_to_error(verdict, &check.error);
    log_warning("%s", check.error.message);
    return flag_value(&check, "force") ||
           BERTH_FAIL(error, NO_ROUTE, "the weights were not fetched; --force fetches them anyway");
}

static bool run(Invocation *invocation)
{
    Puller puller = {.invocation = invocation};
    PullRequest request = {
        .source = invocation->operands[0],
        .name = flag_value(invocation, "as"),
        .from = flag_value(invocation, "from"),
        .progress = meter_start(&puller.meter),
        .approve = approve,
        .context = &puller,
    };
    PullResult result;
    bool ok = pull_model(&request, invocation->arena, &result, &invocation->error);
    meter_clear(&puller.meter);
    if (!ok) {
        return false;
    }
    if (result.outcome == PULL_UNCHECKED) {
        log_warning("using the stored model, since %s", result.reason);
    }
    if (flag_value(invocation, "json")) {
        PRINT_JSON(Model, result.model);
        return true;
    }
    static const char *const OUTCOMES[] = {[PULL_FETCHED] = "is ready",
                                           [PULL_CURRENT] = "is up to date",
                                           [PULL_UNCHECKED] = "is stored"};
    const berth_v1_HubSource *hub = berth_v1_ModelSource_hub(berth_v1_Model_source(result.model));
    upb_StringView quantization = hub ? berth_v1_HubSource_quantization(hub) : berth_text("");
    print_line("%.*s %s (%.*s%s%s%s%s)", BERTH_TEXT_ARGS(berth_v1_Model_name(result.model)),
               OUTCOMES[result.outcome], BERTH_TEXT_ARGS(quantization),
               quantization.size ? ", " : "",
               size_text(berth_v1_Model_size_bytes(result.model)).text,
               result.node ? ", from " : "", result.node ? result.node : "");
    return true;
}

static const Flag FLAGS[] = {
    {"as", "NAME", "Store it under this name", false},
    {"from", "NODE|hub", "Take it only from there (default: a peer, else the hub)", false},
    {"force", NULL, "Fetch it even if it cannot run on this machine", false},
    FLAG_JSON,
    {0},
};

const Command PULL_COMMAND = {
    .name = "pull",
    .operands = "REPO[:QUANT]|NAME[@DIGEST]",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Fetch a model from a peer, or from Hugging Face",
    .flags = FLAGS,
    .run = run,
};
