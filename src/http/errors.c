#include "http/errors.h"

#include "http/json.h"

#include <microhttpd.h>

#define CODE(name) berth_v1_ERROR_CODE_##name

unsigned error_status(int32_t code)
{
    switch (code) {
    case CODE(INVALID_REQUEST):
    case CODE(CONTEXT_LENGTH_EXCEEDED):
    case CODE(UNSUPPORTED):
        return MHD_HTTP_BAD_REQUEST;
    case CODE(INVALID_API_KEY):
        return MHD_HTTP_UNAUTHORIZED;
    case CODE(FORBIDDEN):
        return MHD_HTTP_FORBIDDEN;
    case CODE(NOT_FOUND):
    case CODE(MODEL_NOT_FOUND):
        return MHD_HTTP_NOT_FOUND;
    case CODE(METHOD_NOT_ALLOWED):
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    case CODE(TOO_LARGE):
        return MHD_HTTP_CONTENT_TOO_LARGE;
    case CODE(OVERLOADED):
        return MHD_HTTP_TOO_MANY_REQUESTS;
    case CODE(NO_ROUTE):
    case CODE(BAD_MODEL):
    case CODE(INVALID_SETTING):
    case CODE(WORKER_DIED):
    case CODE(NODE_LOST):
    case CODE(SHUTTING_DOWN):
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    case CODE(DEADLINE_EXCEEDED):
        return MHD_HTTP_GATEWAY_TIMEOUT;
    default:
        return MHD_HTTP_INTERNAL_SERVER_ERROR;
    }
}

static const char *error_type(unsigned status)
{
    switch (status) {
    case MHD_HTTP_UNAUTHORIZED:
        return "authentication_error";
    case MHD_HTTP_FORBIDDEN:
        return "permission_error";
    case MHD_HTTP_TOO_MANY_REQUESTS:
        return "rate_limit_error";
    default:
        return status < MHD_HTTP_INTERNAL_SERVER_ERROR ? "invalid_request_error" : "server_error";
    }
}

void error_write(const berth_error *error, berth_buffer *out)
{
    upb_Arena *arena = upb_Arena_New();
    json_object *body = json_object_new_object();
    json_object *fields = json_put(body, "error", json_object_new_object());
    json_put(fields, "message", json_text(berth_text_mend(arena, berth_text(error->message))));
    json_put(fields, "type", json_object_new_string(error_type(error_status(error->code))));
    json_put(fields, "param", NULL);
    json_put(fields, "code", json_object_new_string(WORD(ErrorCode, error->code)));
    json_write(out, body);
    upb_Arena_Free(arena);
}
