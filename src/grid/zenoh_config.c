#include "grid/zenoh_config.h"

#include <openssl/evp.h>
#include <string.h>
#include <sys/param.h>

/* Zenoh's group, on a port of Berth's own. */
#define MULTICAST "address: '224.0.0.224:7712', autoconnect: []"

enum { HINT_DIGITS = 8, LEAST_HANDSHAKE_MS = 3000 };

const char ZENOH_SCOUT_CONFIG[] = "{scouting: {multicast: {" MULTICAST "}}}";

bool zenoh_id_is_of(const char *zenoh_id, const char *member_id)
{
    return *zenoh_id && strncmp(zenoh_id + 1, member_id, HINT_DIGITS) == 0;
}

static void add_pem(berth_buffer *out, const char *key, upb_StringView pem)
{
    berth_buffer_format(out, "%s_base64: '", key);
    char *text = berth_buffer_reserve(out, (4 * (pem.size / 3)) + 8);
    out->size += EVP_EncodeBlock((uint8_t *)text, (const uint8_t *)pem.data, (int)pem.size);
    berth_buffer_add_text(out, "', ");
}

static void add_transport(berth_buffer *out, const SessionPlan *plan)
{
    unsigned handshake_ms = MAX(plan->timeout_ms, LEAST_HANDSHAKE_MS);
    /* The queue holds more than a wire ever has in flight, so that nothing is dropped. */
    berth_buffer_format(out,
                        "transport: {unicast: {open_timeout: %u, accept_timeout: %u, "
                        "max_sessions: 8192}, shared_memory: {enabled: false}, "
                        "link: {protocols: ['tls'], tx: {lease: %u, queue: {size: {data: 16}}}, "
                        "tls: {",
                        handshake_ms, handshake_ms, plan->timeout_ms);
    const berth_v1_Identity *identity = plan->identity;
    add_pem(out, "root_ca_certificate", berth_v1_Identity_authority_certificate(identity));
    add_pem(out, plan->listens ? "listen_certificate" : "connect_certificate",
            berth_v1_Identity_certificate(identity));
    add_pem(out, plan->listens ? "listen_private_key" : "connect_private_key",
            berth_v1_Identity_private_key(identity));
    /* Laptops move, so a certificate names a member and no address. */
    berth_buffer_add_text(out, "enable_mtls: true, verify_name_on_connect: false}}}, ");
}

/* A listener trusts the grid's authority alone, and has only the removed to shut out. A dialer
 * trusts the public authorities too, whatever it is told, so it must list who may answer. */
static void add_access_rules(berth_buffer *out, const SessionPlan *plan)
{
    size_t count = 0;
    const berth_v1_Member *const *listed = plan->listens
                                               ? berth_v1_Roster_removed(plan->roster, &count)
                                               : berth_v1_Roster_members(plan->roster, &count);
    if (plan->listens && !count) {
        return;
    }
    berth_buffer_format(
        out,
        "access_control: {enabled: true, default_permission: '%s', "
        "rules: [{id: 'all', permission: '%s', flows: ['ingress', 'egress'], key_exprs: ['**'], "
        "messages: ['put', 'delete', 'declare_subscriber', 'query', 'reply', 'declare_queryable', "
        "'liveliness_token', 'liveliness_query', 'declare_liveliness_subscriber']}], "
        "policies: [{rules: ['all'], subjects: ['listed']}], "
        "subjects: [{id: 'listed', cert_common_names: [",
        plan->listens ? "allow" : "deny", plan->listens ? "deny" : "allow");
    for (size_t i = 0; i < count; i++) {
        berth_buffer_format(out, "'%.*s', ", BERTH_TEXT_ARGS(berth_v1_Member_id(listed[i])));
    }
    berth_buffer_add_text(out, "]}]}, ");
}

void zenoh_config_for_session(const SessionPlan *plan, const char *session_id, berth_buffer *out)
{
    berth_buffer_format(out,
                        "{mode: 'peer', scouting: {delay: 0, gossip: {enabled: false}, "
                        "multicast: {enabled: %s, " MULTICAST "}}, "
                        "open: {return_conditions: {connect_scouted: false}}, ",
                        plan->answers_scouts ? "true" : "false");
    if (plan->listens) {
        upb_StringView member = berth_v1_Member_id(berth_v1_Identity_member(plan->identity));
        berth_buffer_format(out, "id: 'b%.*s%s', listen: {endpoints: ['tls/%s']}, ", HINT_DIGITS,
                            member.data, session_id, plan->address);
    } else {
        berth_buffer_format(
            out,
            "listen: {endpoints: []}, connect: {endpoints: ['tls/%s'], retry: "
            "{period_init_ms: 50, period_max_ms: 2000, period_increase_factor: 1.5}}, ",
            plan->address);
    }
    add_transport(out, plan);
    add_access_rules(out, plan);
    berth_buffer_add_text(out, "}");
}
