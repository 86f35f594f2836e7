#include "dispatch/member.h"

#include "base/log.h"
#include "dispatch/call.h"
#include "dispatch/offers.h"
#include "dispatch/visit.h"

static void describe(void *owner, berth_v1_Announcement *state, berth_buffer *labels,
                     upb_Arena *arena)
{
    Core *core = owner;
    offers_describe(core->offers, state, arena);
    node_describe_work(core->node, state, labels, arena);
    berth_v1_Announcement_set_draining(state, core->phase != CORE_RUNNING);
}

static void on_node_change(void *grid)
{
    grid_note_change(grid);
}

void member_leave(Core *core)
{
    Grid *grid = core->grid;
    if (grid) {
        core->grid = NULL;
        node_watch(core->node, NULL, NULL);
        grid_close(grid);
        offers_close(core->offers);
        core->offers = NULL;
    }
}

static bool enter(Core *core, berth_error *error)
{
    core->offers = offers_open(core);
    GridHandlers handlers = {describe, visit_receive, visit_end_all, calls_reconsider, core};
    core->grid = grid_open(core->loop, core->trust, core->settings, handlers, error);
    if (!core->grid) {
        offers_close(core->offers);
        core->offers = NULL;
        return false;
    }
    node_watch(core->node, on_node_change, core->grid);
    return true;
}

bool member_follow(Core *core, berth_error *error)
{
    bool is_wanted = berth_v1_Settings_grid(core->settings) && trust_identity(core->trust);
    if (core->grid && !(is_wanted && grid_is_current(core->grid))) {
        log_info("grid: this node has left");
        member_leave(core);
    } else if (is_wanted && !core->grid && !enter(core, error)) {
        return false;
    }
    /* A guest offers nothing, so it hashes and plans only what it is asked for. */
    if (core->grid && berth_v1_Settings_grid_listen(core->settings).size) {
        offers_refresh(core->offers);
    }
    return true;
}
