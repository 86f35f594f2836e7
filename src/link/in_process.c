/* The carrier for an engine in the node's own process. */
#include "link/carrier.h"

#include "base/mailbox.h"
#include "link/host.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Link link;
    Host *host;
    Mailbox *mailbox;
} Carrier;

typedef struct {
    Carrier *carrier;
    Frame frame;
    char payload[];
} Parcel;

static void deliver(void *argument)
{
    Parcel *parcel = argument;
    link_receive(&parcel->carrier->link, &parcel->frame);
    free(parcel);
}

static void post(void *owner, const Frame *frame)
{
    Carrier *carrier = owner;
    Parcel *parcel = berth_alloc(1, sizeof(Parcel) + frame->payload.size);
    parcel->carrier = carrier;
    parcel->frame = *frame;
    parcel->frame.payload.data = parcel->payload;
    if (frame->payload.size) {
        memcpy(parcel->payload, frame->payload.data, frame->payload.size);
    }
    mailbox_post(carrier->mailbox, deliver, parcel);
}

static void transmit(Link *link, const Frame *frame)
{
    host_receive(((Carrier *)link)->host, frame);
}

static void end(void *argument)
{
    Carrier *carrier = argument;
    berth_error why;
    BERTH_FAIL(&why, SHUTTING_DOWN, "the engine was stopped");
    link_end(&carrier->link, &why);
    mailbox_close(carrier->mailbox);
    free(carrier);
}

static void on_host_closed(void *owner)
{
    /* By mail, so that it comes after the host's last frames. */
    mailbox_post(((Carrier *)owner)->mailbox, end, owner);
}

static void shut(Link *link)
{
    host_close(((Carrier *)link)->host, on_host_closed);
}

Link *link_in_process(uv_loop_t *loop, Plugin *plugin, LinkEnded on_ended, void *owner)
{
    Carrier *carrier = BERTH_NEW(Carrier);
    carrier->link =
        (Link){.transmit = transmit, .shut = shut, .on_ended = on_ended, .owner = owner};
    carrier->mailbox = mailbox_open(loop);
    carrier->host = host_open(loop, plugin, post, carrier);
    return &carrier->link;
}
