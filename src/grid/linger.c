#include "grid/linger.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { ZENOH_LINGER_SECONDS = 10 };

/* A program that embeds Berth is unlikely to want a close that blocks on a socket that must not. */
static bool is_zenohs(int descriptor)
{
    struct linger linger = {0};
    socklen_t size = sizeof linger;
    return getsockopt(descriptor, SOL_SOCKET, SO_LINGER, &linger, &size) == 0 && linger.l_onoff &&
           linger.l_linger == ZENOH_LINGER_SECONDS && (fcntl(descriptor, F_GETFL) & O_NONBLOCK);
}

void linger_forbid(void)
{
    DIR *folder = opendir("/dev/fd");
    if (!folder) {
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int descriptor = (int)strtol(entry->d_name, NULL, 10);
        if (is_zenohs(descriptor)) {
            setsockopt(descriptor, SOL_SOCKET, SO_LINGER, &(struct linger){0},
                       sizeof(struct linger));
        }
    }
    closedir(folder);
}
