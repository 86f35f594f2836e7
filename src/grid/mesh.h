/* The grid's transport. It is a module, so that a Berth outside any grid never loads Zenoh. */
#pragma once

#include <berth/common.h>

#define MESH_MODULE "lib/berth/grid/mesh.so"

typedef struct Mesh Mesh;

/* These run on the transport's threads, in order for any one other session. */
typedef struct {
    void (*on_presence)(void *owner, const char *other, bool is_there);
    void (*on_message)(void *owner, const char *other, berth_bytes message);
    void (*on_gone)(void *owner); /* The last of all, during `close` or after it. */
    void *owner;
} MeshHandlers;

/* `config` is Zenoh's, as JSON. A session's id is letters and digits. */
typedef struct {
    /* Blocks. `*mesh` is set before the first handler runs, and is to be closed even on failure. */
    bool (*open)(Mesh **mesh, const char *config, const char *id, MeshHandlers handlers,
                 berth_error *error);
    /* Never waits: what finds no room is dropped. */
    void (*put)(Mesh *mesh, const char *other, berth_bytes message);
    /* Whether TLS has let it through to any other session, which may still ignore it. */
    bool (*is_linked)(Mesh *mesh);
    /* Blocks, for as long as a handshake that is under way may take. */
    void (*close)(Mesh *mesh);
    /* Blocks. Asks by multicast who listens, and reports each answer's Zenoh id and locators. */
    void (*scout)(const char *config, unsigned milliseconds,
                  void (*on_found)(void *owner, const char *id, const char *locator), void *owner);
} MeshModule;

BERTH_EXPORT extern const MeshModule BERTH_MESH;
