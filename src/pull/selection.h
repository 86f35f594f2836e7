/* Which of a repository's files make the model that was asked for. */
#pragma once

#include "pull/hub.h"

typedef struct {
    List files; /* RemoteFile. For GGUF: the shards in order, then any projector. */
    const char *quantization;
    bool needs_converting;
} Selection;

/* `quantization` is "" for the default. The caller frees `selection->files`, also on failure. */
bool select_files(const Hub *hub, const char *quantization, Selection *selection,
                  berth_error *error);

/* The FileRole of the model's file at this position. */
int32_t selection_role(const Selection *selection, size_t at, upb_Arena *arena);
