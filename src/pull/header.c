#include "pull/header.h"

#include "base/files.h"
#include "base/text.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    FIRST_RANGE = 256 << 10,
    LARGEST_RANGE = 2 << 20,
    LONGEST_HEADER = 64 << 20, /* The largest vocabularies take about a quarter of this. */
};

/* Walks through a remote file, and fetches more of it as needed. After a failure every call
 * does nothing, and every number is 0. */
typedef struct {
    Origin *origin;
    const RemoteFile *file;
    bool is_optional;
    berth_buffer bytes;
    uint64_t at;
    bool ok;
    berth_error *error;
} Reader;

static void require(Reader *reader, bool holds, const char *otherwise)
{
    reader->ok =
        reader->ok && (holds || BERTH_FAIL(reader->error, BAD_MODEL, "%s from %s %s",
                                           reader->file->path, reader->origin->name, otherwise));
}

static bool keep_bytes(Transfer *transfer, berth_bytes bytes, berth_error *error)
{
    Reader *reader = transfer->context;
    if ((transfer->is_whole && transfer->until < reader->file->size) ||
        transfer->have + bytes.size > transfer->until) {
        return BERTH_FAIL(error, UNSUPPORTED,
                          "%s ignores range requests, so a header cannot be read without the "
                          "weights",
                          reader->origin->name);
    }
    reader->bytes.size = transfer->have;
    berth_buffer_add(&reader->bytes, bytes.data, bytes.size);
    return true;
}

static void fetch_more(Reader *reader)
{
    uint64_t have = reader->bytes.size;
    Transfer transfer = {
        .is_optional = reader->is_optional,
        .have = have,
        .until = MIN(reader->file->size, have + MIN(MAX(have, FIRST_RANGE), LARGEST_RANGE)),
        .write = keep_bytes,
        .context = reader,
    };
    reader->ok = reader->origin->get(reader->origin, reader->file, &transfer, reader->error);
    require(reader, reader->bytes.size == transfer.until, "is shorter than listed");
}

/* Fails, before any of them is fetched, unless so many items of `size` bytes can still follow. */
static void expect(Reader *reader, uint64_t count, uint64_t size)
{
    require(reader, count <= (reader->file->size - reader->at) / size,
            "has a damaged header, which runs past the end of the file");
    require(reader, count <= (LONGEST_HEADER - reader->at) / size,
            "has a header of over 64 MiB, which no real model has");
}

static void skip(Reader *reader, uint64_t count, uint64_t size)
{
    expect(reader, count, size);
    reader->at += reader->ok ? count * size : 0;
    while (reader->ok && reader->bytes.size < reader->at) {
        fetch_more(reader);
    }
}

/* Little-endian. */
static uint64_t read_number(Reader *reader, size_t size)
{
    skip(reader, 1, size);
    uint64_t number = 0;
    for (size_t i = 1; reader->ok && i <= size; i++) {
        number = (number << 8) | (unsigned char)reader->bytes.data[reader->at - i];
    }
    return number;
}

static void skip_text(Reader *reader)
{
    skip(reader, read_number(reader, 8), 1);
}

static void skip_gguf_value(Reader *reader)
{
    enum { TEXT = 8, ARRAY = 9 };
    /* By type. A text's is its least; an array cannot hold arrays. */
    static const uint8_t SIZES[] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};
    uint64_t type = read_number(reader, 4);
    uint64_t count = 1;
    if (type == ARRAY) {
        type = read_number(reader, 4);
        count = read_number(reader, 8);
    }
    if (type >= COUNT_OF(SIZES) || type == ARRAY) {
        require(reader, false, "has a damaged header, with a value of no known type");
    } else if (type == TEXT) {
        expect(reader, count, SIZES[TEXT]);
        for (; reader->ok && count; count--) {
            skip_text(reader);
        }
    } else {
        skip(reader, count, SIZES[type]);
    }
}

/* A GGUF does not state its header's length. This finds the end, and leaves the meaning to the
 * engine. */
static void skip_gguf_header(Reader *reader)
{
    enum { MAGIC = 0x46554747, SHORTEST_PAIR = 13, SHORTEST_TENSOR = 24 };
    require(reader, read_number(reader, 4) == MAGIC, "is not a GGUF file");
    uint64_t version = read_number(reader, 4);
    require(reader, version == 2 || version == 3, "is not a little-endian GGUF of version 2 or 3");
    uint64_t tensors = read_number(reader, 8);
    uint64_t pairs = read_number(reader, 8);
    expect(reader, tensors, SHORTEST_TENSOR);
    expect(reader, pairs, SHORTEST_PAIR);
    for (; reader->ok && pairs; pairs--) {
        skip_text(reader);
        skip_gguf_value(reader);
    }
    for (; reader->ok && tensors; tensors--) {
        skip_text(reader);
        skip(reader, read_number(reader, 4), 8); /* The dimensions. */
        skip(reader, 1, 4 + 8);                  /* The type and the offset. */
    }
}

bool header_fetch(Origin *origin, const RemoteFile *file, const char *path, bool is_optional,
                  berth_error *error)
{
    progress_report(origin->progress,
                    berth_text_format(origin->arena, "Reading the header of %s", file->path).data,
                    0, 0);
    Reader reader = {
        .origin = origin, .file = file, .is_optional = is_optional, .ok = true, .error = error};
    if (text_ends_with(file->path, ".safetensors")) {
        skip_text(&reader);
    } else {
        skip_gguf_header(&reader);
    }
    bool ok = reader.ok && file_replace(path, (berth_bytes){reader.bytes.data, reader.at}, error) &&
              (truncate(path, (off_t)file->size) == 0 ||
               BERTH_FAIL(error, IO, "cannot make a sparse file of %s at %s: %s",
                          size_text(file->size).text, path, strerror(errno)));
    berth_buffer_free(&reader.bytes);
    return ok;
}
