/* Hands work from any thread to a loop's thread, in order. */
#pragma once

#include <uv.h>

typedef struct Mailbox Mailbox;
typedef void (*MailHandler)(void *argument);

/* On the loop's thread. An open mailbox keeps the loop running. */
Mailbox *mailbox_open(uv_loop_t *loop);
/* On the loop's thread, once nobody else posts. What was posted is still delivered. */
void mailbox_close(Mailbox *mailbox);

/* From any thread. The handler never runs inside this call. */
void mailbox_post(Mailbox *mailbox, MailHandler handler, void *argument);
