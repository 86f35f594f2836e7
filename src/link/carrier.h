/* What moves a link's frames. A carrier's struct starts with the Link. */
#pragma once

#include "base/list.h"
#include "link/link.h"

struct Link {
    /* The carrier sets these. */
    void (*transmit)(Link *link, const Frame *frame);
    void (*shut)(Link *link); /* Leads, later, to link_end(). */
    LinkEnded on_ended;
    void *owner;
    int worker_pid;

    bool dying; /* Nothing more is transmitted. */
    bool is_hung;
    uint64_t last_id;
    List exchanges; /* By id. */
    const char *breach;
};

void link_receive(Link *link, const Frame *frame);

/* Fails all that is open and tells the owner. The carrier then frees itself. */
void link_end(Link *link, const berth_error *why);
