/* GET requests that follow redirects, and try again after a passing fault. */
#pragma once

#include "pull/origin.h"

typedef struct Http Http;

Http *http_open(const Progress *progress);
void http_close(Http *http);

typedef struct {
    const char *url;
    const char *token; /* May be NULL. It does not follow a redirect to another host or port. */
    Transfer *transfer;

    long status; /* Of the last answer. 0 if there was none. */
} HttpGet;

/* Fails with `network`, with `overloaded` at a rate limit, or as the transfer's `write` did. */
bool http_get(Http *http, HttpGet *get, berth_error *error);

/* A header of the last answer, or "". Valid until the next call. */
const char *http_header(Http *http, const char *name);

/* Percent-encodes all but the slashes. */
const char *http_escape_path(const char *path, upb_Arena *arena);
