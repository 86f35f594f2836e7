#include "pull/from_peers.h"

#include "model/names.h"
#include "pull/claim.h"
#include "pull/download.h"
#include "pull/senders.h"

/* A model that the peer has from the hub stays the hub's, so that it can be updated from there. */
static berth_v1_ModelSource *source_for(const Holding *chosen, upb_Arena *arena)
{
    berth_v1_ModelSource *source = berth_v1_ModelSource_new(arena);
    const berth_v1_HubSource *hub = model_hub_source(chosen->model);
    if (hub) {
        berth_v1_ModelSource_set_hub(source, BERTH_CLONE(HubSource, hub, arena));
    } else {
        berth_v1_PeerSource *peer = berth_v1_ModelSource_mutable_peer(source, arena);
        berth_v1_PeerSource_set_node(peer, berth_text(chosen->node));
        berth_v1_PeerSource_set_model(peer, berth_v1_Model_name(chosen->model));
    }
    return source;
}

/* Whether the two are versions of one model, so that a pull may put one for the other. */
static bool is_related(const berth_v1_Model *stored, const berth_v1_Model *offered,
                       upb_Arena *arena)
{
    const berth_v1_PeerSource *peer = model_peer_source(stored);
    if (peer) {
        return upb_StringView_IsEqual(berth_v1_PeerSource_model(peer),
                                      berth_v1_Model_name(offered));
    }
    const berth_v1_HubSource *hub = model_hub_source(offered);
    upb_StringView repository = berth_v1_HubSource_repository(model_hub_source(stored));
    return hub && is_in_any_case(berth_text_copy(arena, repository).data,
                                 berth_v1_HubSource_repository(hub));
}

static bool check_ahead(const Claim *claim, Senders *senders, const berth_v1_Model *offered,
                        berth_error *error)
{
    if (!claim->request->approve) {
        return true;
    }
    Preview preview = {.name = claim->place.name, .is_optional = true};
    berth_error fault;
    bool is_made = preview_offer(&preview, &senders->origin, offered, &senders->files, &fault);
    return claim_approve(claim, &preview, is_made ? NULL : &fault, error);
}

static bool fetch(const Claim *claim, Senders *senders, const Holding *chosen, berth_error *error)
{
    upb_Arena *arena = claim->arena;
    size_t count = 0;
    const berth_v1_ModelFile *const *listed = berth_model_files(chosen->model, &count, arena);
    List files = {0};
    for (size_t i = 0; i < count; i++) {
        const RemoteFile *remote = senders->files.items[i];
        NewFile *file = upb_Arena_Malloc(arena, sizeof *file);
        *file = (NewFile){
            .path = download_path(claim->place.work, remote, arena),
            .name = remote->path,
            .sha256 = remote->checksum,
            .role = berth_v1_ModelFile_role(listed[i]),
        };
        list_add(&files, file);
    }
    bool ok = download_files(&senders->origin, &senders->files, claim->place.work, error) &&
              claim_stow(claim, &files, berth_v1_Model_format(chosen->model),
                         source_for(chosen, arena), error);
    list_free(&files);
    claim->result->node = berth_text_copy(arena, berth_text(senders->origin.name)).data;
    return ok;
}

static bool pull_claimed(const Claim *claim, Guest *guest, const Holding *chosen,
                         berth_error *error)
{
    bool is_same = claim->stored && upb_StringView_IsEqual(berth_v1_Model_digest(claim->stored),
                                                           berth_v1_Model_digest(chosen->model));
    if (is_same && claim_is_sound(claim)) {
        return claim_keep(claim, error);
    }
    if (claim->stored && !is_same && !is_related(claim->stored, chosen->model, claim->arena)) {
        return claim_refuse(claim, error);
    }
    const PullRequest *request = claim->request;
    Senders senders;
    senders_open(&senders, guest, chosen, request->from != NULL, &request->progress, claim->arena);
    bool ok =
        check_ahead(claim, &senders, chosen->model, error) && fetch(claim, &senders, chosen, error);
    senders_close(&senders);
    return ok;
}

bool pull_from_peers(const PullRequest *request, Guest *guest, const Holding *chosen,
                     upb_Arena *arena, PullResult *result, berth_error *error)
{
    Claim claim = {.request = request, .arena = arena, .result = result};
    const char *offered = berth_text_copy(arena, berth_v1_Model_name(chosen->model)).data;
    if (!holding_check(chosen, arena, error) ||
        !claim_take(&claim, request->name ? request->name : offered, error)) {
        return false;
    }
    bool ok = pull_claimed(&claim, guest, chosen, error);
    claim_release(&claim);
    return ok;
}
