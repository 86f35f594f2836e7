/* One repository on Hugging Face, or on the server that HF_ENDPOINT names. */
#pragma once

#include "base/list.h"
#include "pull/http.h"

typedef struct {
    upb_Arena *arena;
    const Progress *progress;
    Http *http;
    const char *endpoint;
    const char *token;
    const char *repository;

    /* Set by hub_list(). */
    const char *revision;
    List files;
} Hub;

typedef struct {
    const char *repository;
    const char *quantization; /* As asked for. May be empty. */
} HubName;

/* Fails with `invalid_request` unless `text` is OWNER/REPO[:QUANT]. */
bool hub_parse_name(const char *text, HubName *name, upb_Arena *arena, berth_error *error);

/* `repository` is a checked OWNER/NAME. */
Hub hub_open(const char *repository, const Progress *progress, upb_Arena *arena);
void hub_close(Hub *hub);

/* Finds the newest commit, and lists its files. All later requests ask for that commit. */
bool hub_list(Hub *hub, bool is_optional, berth_error *error);

/* The files of a hub that is listed. */
Origin hub_origin(Hub *hub);

/* Fails with `forbidden`, and how to get access. */
bool hub_fail_gated(const Hub *hub, berth_error *error);
