#include "pull/claim.h"

#include "pull/host.h"

#include <unistd.h>

const berth_v1_HubSource *model_hub_source(const berth_v1_Model *model)
{
    const berth_v1_ModelSource *source = model ? berth_v1_Model_source(model) : NULL;
    return source ? berth_v1_ModelSource_hub(source) : NULL;
}

const berth_v1_PeerSource *model_peer_source(const berth_v1_Model *model)
{
    const berth_v1_ModelSource *source = model ? berth_v1_Model_source(model) : NULL;
    return source ? berth_v1_ModelSource_peer(source) : NULL;
}

bool claim_take(Claim *claim, const char *name, berth_error *error)
{
    if (!store_check_name(name, claim->arena, error)) {
        return false;
    }
    claim->place = store_place(name, claim->arena);
    claim->lock = lock_take(claim->place.lock, &claim->request->progress,
                            "Waiting for another pull of this model", error);
    if (claim->lock < 0) {
        return false;
    }
    const Entry *entry =
        file_status(claim->place.manifest).exists ? store_read(&claim->place, claim->arena) : NULL;
    claim->stored = entry ? entry->model : NULL;
    if (entry && !berth_v1_Model_has_source(entry->model)) {
        berth_error_from_message(error, berth_v1_Model_problem(entry->model));
        claim_release(claim);
        return false;
    }
    return true;
}

void claim_release(Claim *claim)
{
    close(claim->lock);
}

bool claim_is_sound(const Claim *claim)
{
    return claim->stored && !berth_v1_Model_has_problem(claim->stored);
}

bool claim_refuse(const Claim *claim, berth_error *error)
{
    const berth_v1_HubSource *hub = model_hub_source(claim->stored);
    upb_StringView from = hub ? berth_v1_HubSource_repository(hub)
                              : berth_v1_PeerSource_node(model_peer_source(claim->stored));
    return BERTH_FAIL(error, DUPLICATE,
                      "'%s' already names a model from %.*s; choose another name with --as, or "
                      "remove it with 'berth rm'",
                      claim->place.name, BERTH_TEXT_ARGS(from));
}

bool claim_approve(const Claim *claim, Preview *preview, const berth_error *fault,
                   berth_error *error)
{
    const PullRequest *request = claim->request;
    bool ok = request->approve(request->context, fault ? NULL : preview->model, fault, error);
    preview_close(preview);
    return ok;
}

bool claim_keep(const Claim *claim, berth_error *error)
{
    *claim->result = (PullResult){.model = claim->stored, .outcome = PULL_CURRENT};
    return folder_remove(claim->place.work, error); /* A kill may have left it. */
}

bool claim_stow(const Claim *claim, const List *files, upb_StringView format,
                berth_v1_ModelSource *source, berth_error *error)
{
    if (!stow_model(&claim->place, files, format, source, claim->arena, error)) {
        return false;
    }
    const Entry *stored = store_read(&claim->place, claim->arena);
    if (!stored) {
        return BERTH_FAIL(error, IO, "%s was removed during the pull", claim->place.folder);
    }
    *claim->result = (PullResult){.model = stored->model, .outcome = PULL_FETCHED};
    return true;
}
