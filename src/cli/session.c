#include "cli/session.h"

#include "base/files.h"
#include "base/settings.h"

#include <string.h>

enum { INTERRUPT_CHECK_MS = 50 };

static bool is_path(const char *model)
{
    FileStatus status = file_status(model);
    return model[0] == '/' || strncmp(model, "./", 2) == 0 || strncmp(model, "../", 3) == 0 ||
           (status.exists && !status.is_folder && strchr(path_name(model), '.'));
}

static bool embed(Session *session, const char *path)
{
    Invocation *invocation = session->invocation;
    /* In workers, so that a file that crashes its engine still gets an error message. */
    berth_v1_Settings *settings = BERTH_CLONE(Settings, invocation->settings, invocation->arena);
    berth_v1_Settings_set_workers(settings, true);
    if (invocation->command->uses_grid && !path) {
        berth_error ignored; /* The instance reports it. */
        const berth_v1_Settings *all = settings_load(settings, NULL, invocation->arena, &ignored);
        berth_v1_Settings_set_grid(
            settings, all && (!berth_v1_Settings_has_grid(all) || berth_v1_Settings_grid(all)));
    }
    berth_buffer json = {0};
    TO_JSON(Settings, settings, &json);
    session->embedded = berth_create(json.data, &invocation->error);
    berth_buffer_free(&json);
    if (!session->embedded || !path) {
        return session->embedded != NULL;
    }
    berth_bytes name;
    if (!berth_add_model_file(session->embedded, path, &name, &invocation->error)) {
        session_close(session);
        return false;
    }
    session->model = berth_text_copy(invocation->arena, berth_text(name.data)).data;
    berth_free(name);
    return true;
}

bool session_open(Session *session, Invocation *invocation, const char *model)
{
    upb_Arena *arena = invocation->arena;
    *session = (Session){.invocation = invocation,
                         .model = berth_text_mend(arena, berth_text(model)).data};
    const char *path = model && is_path(model) ? model : NULL;
    bool has_settings = BERTH_ENCODE(Settings, invocation->settings, arena).size > 0;
    return (!path && !has_settings && daemon_find(&session->daemon, arena)) || embed(session, path);
}

void session_close(Session *session)
{
    berth_destroy(session->embedded);
    session->embedded = NULL;
}

const berth_v1_Answer *session_ask(Session *session, const berth_v1_Query *query)
{
    upb_Arena *arena = session->invocation->arena;
    berth_error *error = &session->invocation->error;
    if (!session->embedded) {
        return daemon_ask(&session->daemon, query, arena, error);
    }
    berth_bytes bytes;
    if (!berth_query(session->embedded, BERTH_PROTOBUF, BERTH_ENCODE(Query, query, arena), &bytes,
                     error)) {
        return NULL;
    }
    const berth_v1_Answer *answer = BERTH_DECODE(Answer, bytes, arena);
    berth_free(bytes);
    return answer;
}

const berth_v1_Answer *session_ask_once(Invocation *invocation, const berth_v1_Query *query)
{
    Session session;
    if (!session_open(&session, invocation, NULL)) {
        return NULL;
    }
    const berth_v1_Answer *answer = session_ask(&session, query);
    session_close(&session);
    return answer;
}

bool session_stream(Session *session, const berth_v1_Request *request, const StreamReader *reader)
{
    berth_error *error = &session->invocation->error;
    if (!session->embedded) {
        return daemon_stream(&session->daemon, request, reader, error);
    }
    upb_Arena *arena = upb_Arena_New();
    berth_stream *stream = berth_open(session->embedded, BERTH_PROTOBUF,
                                      BERTH_ENCODE(Request, request, arena), NULL, NULL, error);
    bool ok = stream != NULL;
    for (berth_read_result result = BERTH_READ_TIMEOUT; ok && result != BERTH_READ_END;) {
        berth_bytes bytes;
        result = berth_read(stream, INTERRUPT_CHECK_MS, &bytes);
        const berth_v1_Event *event =
            result == BERTH_READ_MESSAGE ? BERTH_DECODE(Event, bytes, arena) : NULL;
        if (*reader->interrupted) {
            ok = BERTH_FAIL(error, CANCELLED, "interrupted");
        } else if (event && berth_v1_Event_has_error(event)) {
            berth_error_from_message(error, berth_v1_Event_error(event));
            ok = false;
        } else if (event) {
            reader->on_event(reader->owner, event);
        }
    }
    berth_close(stream);
    upb_Arena_Free(arena);
    return ok;
}
