/* A process's share is the size of a sparse file beside the script, for as long as it holds the
 * file's lock. */
#include "card.h"

#include "script.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/param.h>
#include <unistd.h>

uint64_t card_free_bytes(size_t card)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s.%zu.*", getenv("STAND_IN_DEVICES"), card);
    uint64_t left = script_number("nvml", card, "free");
    glob_t shares = {0};
    glob(pattern, 0, NULL, &shares);
    for (size_t i = 0; i < shares.gl_pathc; i++) {
        int file = open(shares.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        if (file >= 0) {
            uint64_t size = flock(file, LOCK_SH | LOCK_NB) != 0 ? lseek(file, 0, SEEK_END) : 0;
            left -= MIN(left, size);
            close(file);
        }
    }
    globfree(&shares);
    return left;
}

bool card_take(size_t card, int64_t bytes)
{
    static int shares[MOST_CARDS];
    if (!shares[card]) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s.%zu.%d", getenv("STAND_IN_DEVICES"), card, getpid());
        shares[card] = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    }
    return shares[card] >= 0 && flock(shares[card], LOCK_EX) == 0 &&
           bytes <= (int64_t)card_free_bytes(card) &&
           ftruncate(shares[card], lseek(shares[card], 0, SEEK_END) + bytes) == 0;
}
