#include "model/hash_book.h"

#include "base/files.h"

#include <stdio.h>
#include <string.h>

/* The first line is the heading and the hash of all the other lines. */
#define HEADING "berth digests 1 "

enum {
    FIELD_SIZE = SHA256_DIGITS + 1, /* With the space or the line's end. */
    LINE_SIZE = 3 * FIELD_SIZE,
    HEAD_SIZE = sizeof HEADING - 1 + FIELD_SIZE,
    LARGEST_BOOK = HEAD_SIZE + (HASH_BOOK_LINES * LINE_SIZE),
};

const char *hash_book_path(upb_Arena *arena)
{
    return path_join(arena, berth_home(arena), "digests");
}

static const char *head_for(const char *body, upb_Arena *arena)
{
    return berth_text_format(arena, HEADING "%s\n", checksum_text(body, arena)).data;
}

void hash_book_read(const char *path, upb_Arena *arena, List *lines)
{
    berth_buffer text = {0};
    berth_error ignored;
    uint64_t size = file_status(path).size;
    bool is_sound = size > HEAD_SIZE && size <= LARGEST_BOOK && file_read(path, &text, &ignored) &&
                    text.size == size && strlen(text.data) == size &&
                    strncmp(text.data, head_for(text.data + HEAD_SIZE, arena), HEAD_SIZE) == 0;
    for (size_t at = HEAD_SIZE; is_sound && at + LINE_SIZE <= size; at += LINE_SIZE) {
        HashLine *line = upb_Arena_Malloc(arena, sizeof *line);
        char *fields[] = {line->place, line->state, line->content};
        for (size_t i = 0; i < COUNT_OF(fields); i++) {
            snprintf(fields[i], FIELD_SIZE, "%.*s", SHA256_DIGITS,
                     text.data + at + (i * FIELD_SIZE));
        }
        list_add(lines, line);
    }
    berth_buffer_free(&text);
}

bool hash_book_add(const char *path, const HashLine *line, berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    List lines = {0};
    hash_book_read(path, arena, &lines); /* Afresh, since other processes add to it too. */
    for (size_t i = lines.count; i-- > 0;) {
        if (strcmp(((HashLine *)lines.items[i])->place, line->place) == 0) {
            list_take(&lines, i);
        }
    }
    list_add(&lines, (void *)line);
    berth_buffer body = {0};
    for (size_t i = lines.count > HASH_BOOK_LINES ? 1 : 0; i < lines.count; i++) {
        const HashLine *kept = lines.items[i];
        berth_buffer_format(&body, "%s %s %s\n", kept->place, kept->state, kept->content);
    }
    upb_StringView text = berth_text_format(arena, "%s%s", head_for(body.data, arena), body.data);
    bool ok = folder_make(path_parent(arena, path), error) &&
              file_replace(path, (berth_bytes){text.data, text.size}, error);
    berth_buffer_free(&body);
    list_free(&lines);
    upb_Arena_Free(arena);
    return ok;
}
