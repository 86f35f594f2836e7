#include "http/berth/hub_fit.h"

#include "dispatch/query.h"
#include "pull/preview.h"

#include <stdlib.h>

/* It outlives its exchange if the client leaves. */
typedef struct {
    uv_work_t work;
    upb_Arena *arena;
    Exchange *exchange;
    berth_v1_Query *query;
    AnswerWriter write;
    Preview preview;
    bool ok;
    berth_error error;
} HubFit;

/* One at a time, since the readings of free memory need the same few threads. */
static bool is_busy;

static void finish(HubFit *fit)
{
    preview_close(&fit->preview);
    upb_Arena_Free(fit->arena);
    free(fit);
    is_busy = false;
}

static void on_answer(void *owner, const berth_v1_Answer *answer)
{
    HubFit *fit = owner;
    if (fit->exchange) {
        relay_answer(fit->exchange, answer, fit->write);
    }
    finish(fit);
}

static void fetch(uv_work_t *work)
{
    HubFit *fit = (HubFit *)work;
    fit->ok = preview_open(&fit->preview, &(Progress){0}, fit->arena, &fit->error);
}

static void on_fetched(uv_work_t *work, int status)
{
    HubFit *fit = (HubFit *)work;
    if (fit->exchange && fit->ok) {
        berth_v1_FitQuery_set_files(berth_v1_Query_mutable_fit(fit->query, fit->arena),
                                    fit->preview.model);
        query_ask(exchange_core(fit->exchange), fit->query, on_answer, fit);
        return;
    }
    if (fit->exchange) {
        exchange_fail(fit->exchange, &fit->error);
    }
    finish(fit);
}

static void on_gone(void *owner)
{
    ((HubFit *)owner)->exchange = NULL;
}

void hub_fit_ask(Exchange *exchange, const berth_v1_Query *query, AnswerWriter write)
{
    if (is_busy) {
        berth_error error;
        BERTH_FAIL(&error, OVERLOADED, "another model's headers are being fetched; try again");
        exchange_fail(exchange, &error);
        return;
    }
    is_busy = true;
    HubFit *fit = BERTH_NEW(HubFit);
    upb_Arena *arena = upb_Arena_New();
    upb_StringView name = berth_v1_FitQuery_model(berth_v1_Query_fit(query));
    *fit = (HubFit){
        .arena = arena,
        .exchange = exchange,
        .query = BERTH_CLONE(Query, query, arena),
        .write = write,
        /* A silent hub must not hold up a daemon that is stopping. */
        .preview = {.name = berth_text_copy(arena, name).data, .is_optional = true},
    };
    exchange_watch(exchange, (Watcher){.on_gone = on_gone, .owner = fit});
    uv_queue_work(exchange_core(exchange)->loop, &fit->work, fetch, on_fetched);
}
