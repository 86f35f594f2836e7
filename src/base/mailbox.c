#include "base/mailbox.h"

#include <berth/codec.h>
#include <stdlib.h>

typedef struct Mail {
    struct Mail *next;
    MailHandler handler;
    void *argument;
} Mail;

struct Mailbox {
    uv_async_t bell;
    uv_mutex_t lock; /* Guards the two below, and keeps the mailbox alive while the bell rings. */
    Mail *first;
    Mail **end;
};

static void deliver(uv_async_t *bell)
{
    Mailbox *mailbox = bell->data;
    uv_mutex_lock(&mailbox->lock);
    Mail *mail = mailbox->first;
    mailbox->first = NULL;
    mailbox->end = &mailbox->first;
    uv_mutex_unlock(&mailbox->lock);
    while (mail) {
        Mail *next = mail->next;
        mail->handler(mail->argument);
        free(mail);
        mail = next;
    }
}

Mailbox *mailbox_open(uv_loop_t *loop)
{
    Mailbox *mailbox = BERTH_NEW(Mailbox);
    uv_async_init(loop, &mailbox->bell, deliver);
    uv_mutex_init(&mailbox->lock);
    mailbox->bell.data = mailbox;
    mailbox->end = &mailbox->first;
    return mailbox;
}

static void finish_closing(uv_handle_t *bell)
{
    Mailbox *mailbox = bell->data;
    do {
        deliver(&mailbox->bell);
    } while (mailbox->first);
    uv_mutex_destroy(&mailbox->lock);
    free(mailbox);
}

void mailbox_close(Mailbox *mailbox)
{
    uv_close((uv_handle_t *)&mailbox->bell, finish_closing);
}

void mailbox_post(Mailbox *mailbox, MailHandler handler, void *argument)
{
    Mail *mail = BERTH_NEW(Mail);
    *mail = (Mail){.handler = handler, .argument = argument};
    uv_mutex_lock(&mailbox->lock);
    *mailbox->end = mail;
    mailbox->end = &mail->next;
    uv_async_send(&mailbox->bell);
    uv_mutex_unlock(&mailbox->lock);
}
