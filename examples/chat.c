/* A chat at the terminal, with no server: chat MODEL */
#include <berth/berth.h>
#include <stdio.h>
#include <string.h>

enum { TURNS = 100, LONGEST = 8192 };
static char texts[2 * TURNS][LONGEST];

static bool on_text(void *answer, const char *text)
{
    fputs(text, stdout);
    fflush(stdout);
    strncat(answer, text, LONGEST - 1 - strlen(answer));
    return true;
}

int main(int argc, char **argv)
{
    berth_error error = {.message = "usage: chat MODEL"};
    berth *self = argc == 2 ? berth_create(NULL, &error) : NULL;
    berth_message messages[2 * TURNS];
    bool ok = self != NULL;
    for (int i = 0; ok && i < 2 * TURNS && fgets(texts[i], LONGEST, stdin); i += 2) {
        texts[i][strcspn(texts[i], "\r\n")] = '\0';
        messages[i] = (berth_message){"user", texts[i]};
        messages[i + 1] = (berth_message){"assistant", texts[i + 1]};
        ok = berth_chat(self, argv[1], messages, i + 1, on_text, texts[i + 1], &error);
        puts("");
    }
    if (!ok) {
        fprintf(stderr, "%s\n", error.message);
    }
    berth_destroy(self);
    return !ok;
}
