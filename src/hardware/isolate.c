#include "base/log.h"
#include "hardware/probes.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 20 };

typedef struct {
    bool is_complete; /* The exit status cannot tell: the host program may reap children itself. */
    Devices devices;
} Answer;

/* No exec follows the fork, since an embedder has no `berth` program to run. The C library makes
 * its allocator and loader usable in the child; the alarm ends one that hangs regardless. */
static _Noreturn void run_child(void (*list)(Devices *), Answer *answer)
{
    sigset_t blocked; /* The host program's handlers must not run here. */
    sigfillset(&blocked);
    sigdelset(&blocked, SIGALRM);
    signal(SIGALRM, SIG_DFL);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    alarm(PATIENCE_SECONDS);
    dup2(STDERR_FILENO, STDOUT_FILENO); /* Some drivers print. */
    list(&answer->devices);
    answer->is_complete = true;
    _exit(0);
}

void list_isolated(void (*list)(Devices *), const char *name, Devices *devices)
{
    Answer *answer =
        mmap(NULL, sizeof *answer, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (answer == MAP_FAILED) {
        list(devices);
        return;
    }
    pid_t child = fork();
    if (child == 0) {
        run_child(list, answer);
    }
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR) {
    }
    if (child < 0) {
        list(devices); /* A sandbox may forbid children. */
    } else if (answer->is_complete) {
        for (size_t i = 0; i < answer->devices.count; i++) {
            devices_add(devices, &answer->devices.items[i]);
        }
    } else {
        log_warning("the %s driver crashed or hung while listing its devices; reinstall it", name);
    }
    munmap(answer, sizeof *answer);
}
