/* GET requests that follow redirects, and try again after a passing fault. */
#pragma once

#include "base/progress.h"

#include <berth/codec.h>

typedef struct Http Http;

Http *http_open(const Progress *progress);
void http_close(Http *http);

typedef struct HttpGet HttpGet;
struct HttpGet {
    const char *url;
    const char *token; /* May be NULL. It does not follow a redirect to another host or port. */
    bool is_optional;  /* One short try, since the caller can do without. */
    bool resumes;      /* Ask only for what comes after `have`. */
    uint64_t have;
    uint64_t until; /* If not 0, ask only for what lies from `have` up to this. */
    /* Takes bytes that belong at `have`, which goes back to 0 if the server starts over. */
    bool (*write)(HttpGet *get, berth_bytes bytes, berth_error *error);
    void *context;

    long status; /* Of the last answer. 0 if there was none. */
};

/* Fails with `network`, with `overloaded` at a rate limit, or as `write` did. */
bool http_get(Http *http, HttpGet *get, berth_error *error);

/* A header of the last answer, or "". Valid until the next call. */
const char *http_header(Http *http, const char *name);

/* Percent-encodes all but the slashes. */
const char *http_escape_path(const char *path, upb_Arena *arena);
