/* Prints what the simulation finds for a number of nodes and a seed; see bench/scale.py. */
#include "simulation.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: bench_simulation NODES SEED\n", stderr);
        return 2;
    }
    Scenario scenario = {.nodes = strtoul(argv[1], NULL, 10),
                         .seed = strtoul(argv[2], NULL, 10),
                         .seconds = 90,
                         .conversations_per_speed = 5};
    Findings found = simulate(&scenario);
    printf("%zu %.0f %.1f %.1f %.0f %.0f%%\n", found.turns, found.decision_median_seconds * 1e6,
           found.announcements_per_second, found.sent_bytes_per_second / 1000,
           found.first_token_p90_seconds * 1000, found.cached_share * 100);
    return 0;
}
