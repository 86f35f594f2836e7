/* Bytes as one line that survives a shell, a mail and a chat: berth-invite-1.BASE64URL.CHECKSUM */
#pragma once

#include <berth/codec.h>

const char *token_write(berth_bytes content, upb_Arena *arena);
/* White space anywhere, and a byte order mark, are ignored. */
bool token_read(const char *token, berth_bytes *content, upb_Arena *arena, berth_error *error);

/* Fails, with what to do about a damaged token. */
bool token_is_damaged(berth_error *error);
