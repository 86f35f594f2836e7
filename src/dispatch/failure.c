#include "dispatch/failure.h"

#define CODE(name) berth_v1_ERROR_CODE_##name

Ruling failure_rule(const berth_v1_Error *error, bool is_resumed)
{
    bool was_running = !berth_v1_Error_unstarted(error);
    switch (berth_v1_Error_code(error)) {
    case CODE(NODE_LOST):
        return (Ruling){true, .is_crash = true, .counts_against_node = true,
                        .is_worth_waiting = true};
    case CODE(WORKER_DIED):
        /* A load that killed its worker would do so again. */
        return (Ruling){true, .rules_out_node = !was_running, .is_crash = was_running,
                        .counts_against_node = true};
    case CODE(BAD_MODEL):
        /* One damaged file says nothing of the node's other models. */
        return (Ruling){true, .rules_out_node = true, .is_crash = was_running};
    case CODE(ENGINE_FAILED):
        return (Ruling){true, .rules_out_node = true, .is_crash = was_running,
                        .counts_against_node = true};
    case CODE(SHUTTING_DOWN):
        return (Ruling){true, .rules_out_node = true, .is_worth_waiting = true};
    case CODE(OVERLOADED):
    case CODE(NO_ROUTE):
    case CODE(MODEL_NOT_FOUND):
    case CODE(INVALID_SETTING):
    case CODE(UNSUPPORTED):
    case CODE(CONTEXT_LENGTH_EXCEEDED):
        return (Ruling){true, .rules_out_node = true};
    case CODE(INVALID_REQUEST):
        /* It was good enough before, so this node has another template. */
        return (Ruling){is_resumed, .rules_out_node = true};
    default:
        return (Ruling){false};
    }
}
