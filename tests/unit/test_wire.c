/* Two wires, over a simulated network with a delay, a bandwidth and a queue without end. */
#include "grid/wire.h"

#include <cmocka.h>
#include <stdlib.h>
#include <sys/param.h>

enum { CHANNELS = 4, STEP_US = 500, HEARTBEAT_US = 100000 };

typedef struct {
    uint64_t arrives_at;
    berth_buffer bytes;
} Parcel;

typedef struct Network Network;

typedef struct {
    Wire wire;
    Network *network;
    List outgoing;
    uint64_t busy_until;
    size_t queued_bytes;
    uint64_t sent[CHANNELS]; /* On this connection. */
    uint64_t got[CHANNELS];
    uint64_t got_at[CHANNELS];
    unsigned breaks;
} End;

struct Network {
    End ends[2];
    uint64_t now;
    uint64_t delay_us;
    double bytes_per_us;
    unsigned loses_one_in;
    unsigned seed;
    size_t most_queued;
};

static void transmit(void *owner, berth_bytes packet)
{
    End *end = owner;
    Network *network = end->network;
    if (network->loses_one_in && rand_r(&network->seed) % network->loses_one_in == 0) {
        return;
    }
    end->busy_until = MAX(end->busy_until, network->now) +
                      (uint64_t)((double)packet.size / network->bytes_per_us);
    Parcel *parcel = BERTH_NEW(Parcel);
    parcel->arrives_at = end->busy_until + network->delay_us;
    berth_buffer_add(&parcel->bytes, packet.data, packet.size);
    list_add(&end->outgoing, parcel);
    end->queued_bytes += packet.size;
    network->most_queued = MAX(network->most_queued, end->queued_bytes);
}

static void on_connected(void *owner)
{
    End *end = owner;
    for (size_t i = 0; i < CHANNELS; i++) {
        end->sent[i] = end->got[i] = 0;
    }
}

static void on_frame(void *owner, const Frame *frame)
{
    End *end = owner;
    assert_int_equal(frame->model, ++end->got[frame->id]);
    assert_int_equal(frame->payload.size, frame->credit);
    end->got_at[frame->id] = end->network->now;
}

static void on_broken(void *owner, const char *why)
{
    ((End *)owner)->breaks++;
}

static void send_frame(End *end, uint64_t channel, size_t size)
{
    char *payload = calloc(size + 1, 1);
    wire_send(&end->wire, channel,
              &(Frame){FRAME(EVENT), channel, ++end->sent[channel], size, {payload, size}});
    free(payload);
}

static void run(Network *network, uint64_t duration_us)
{
    for (uint64_t until = network->now + duration_us; network->now < until;
         network->now += STEP_US) {
        for (size_t i = 0; i < 2; i++) {
            End *end = &network->ends[i];
            while (end->outgoing.count &&
                   ((Parcel *)end->outgoing.items[0])->arrives_at <= network->now) {
                Parcel *parcel = list_take(&end->outgoing, 0);
                end->queued_bytes -= parcel->bytes.size;
                wire_receive(&network->ends[1 - i].wire, berth_buffer_bytes(&parcel->bytes),
                             network->now);
                berth_buffer_free(&parcel->bytes);
                free(parcel);
            }
            wire_flush(&end->wire, network->now - end->wire.spoke_at >= HEARTBEAT_US, network->now);
        }
    }
}

static void start(Network *network)
{
    network->now = 1;
    for (End *end = network->ends; end < network->ends + 2; end++) {
        *end = (End){{transmit, on_connected, on_frame, on_broken, end}, network};
        wire_restart(&end->wire, "");
    }
    run(network, 500000);
}

static void finish(Network *network)
{
    for (End *end = network->ends; end < network->ends + 2; end++) {
        wire_close(&end->wire, "");
        for (size_t i = 0; i < end->outgoing.count; i++) {
            berth_buffer_free(&((Parcel *)end->outgoing.items[i])->bytes);
            free(end->outgoing.items[i]);
        }
        list_free(&end->outgoing);
    }
}

/* The checks are in on_frame(): no gap and no repeat within a connection. */
static void losses_and_restarts_break_it_and_never_garble_it(void **state)
{
    for (unsigned seed = 0; seed < 20; seed++) {
        Network network = {.delay_us = 2000, .bytes_per_us = 50, .loses_one_in = 200, .seed = seed};
        start(&network);
        for (int i = 0; i < 1000; i++) {
            End *end = &network.ends[rand_r(&network.seed) % 2];
            if (rand_r(&network.seed) % 50 == 0) {
                wire_restart(&end->wire, "");
            }
            send_frame(end, rand_r(&network.seed) % CHANNELS,
                       rand_r(&network.seed) % (i % 10 ? 100 : 100000));
            run(&network, rand_r(&network.seed) % 3000);
        }
        assert_true(network.ends[0].breaks > 10);
        network.loses_one_in = 0;
        run(&network, 500000);
        unsigned breaks = network.ends[0].breaks + network.ends[1].breaks;
        send_frame(&network.ends[0], 0, 1);
        send_frame(&network.ends[1], 0, 1);
        run(&network, 500000);
        assert_int_equal(network.ends[0].breaks + network.ends[1].breaks, breaks);
        assert_memory_equal(network.ends[0].sent, network.ends[1].got, sizeof network.ends[0].sent);
        assert_memory_equal(network.ends[1].sent, network.ends[0].got, sizeof network.ends[0].sent);
        finish(&network);
    }
}

static void an_upload_fills_the_link_and_hardly_delays_a_token(void **state)
{
    static const struct {
        uint64_t delay_us;
        double bytes_per_us;
    } LINKS[] = {{500, 100}, {2000, 5}, {25000, 1}, {25000, 5}};
    enum { UPLOAD_US = 4000000, MOST_ADDED_US = 100000 };
    for (size_t i = 0; i < COUNT_OF(LINKS); i++) {
        Network network = {.delay_us = LINKS[i].delay_us, .bytes_per_us = LINKS[i].bytes_per_us};
        End *sender = &network.ends[0];
        const End *receiver = &network.ends[1];
        start(&network);
        assert_int_in_range(wire_round_trip(&sender->wire), 2 * network.delay_us,
                            2 * (network.delay_us + STEP_US + 100));
        uint64_t began = network.now;
        uint64_t duration = network.bytes_per_us > 10 ? UPLOAD_US / 20 : UPLOAD_US;
        send_frame(sender, 1, (size_t)((double)duration * network.bytes_per_us));
        while (!receiver->got[1]) {
            uint64_t sent_at = network.now;
            send_frame(sender, 2, 30);
            run(&network, network.delay_us + MOST_ADDED_US);
            assert_true(receiver->got_at[2] > sent_at);
        }
        assert_true(receiver->got_at[1] - began < duration * 5 / 4);
        assert_true(network.most_queued < 512 << 10);
        finish(&network);
    }
}

static void what_is_in_flight_to_a_frozen_node_is_bounded(void **state)
{
    Network network = {.delay_us = 500, .bytes_per_us = 100};
    start(&network);
    network.delay_us = UINT32_MAX;
    for (int i = 0; i < 20000; i++) {
        send_frame(&network.ends[0], i % CHANNELS, i % 1000 ? 20 : 100000);
        run(&network, 1);
    }
    assert_int_in_range(network.most_queued, 1, 540 << 10);
    finish(&network);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(losses_and_restarts_break_it_and_never_garble_it),
        cmocka_unit_test(an_upload_fills_the_link_and_hardly_delays_a_token),
        cmocka_unit_test(what_is_in_flight_to_a_frozen_node_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
