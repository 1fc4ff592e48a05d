/* The entry point of an executable. */

#include "image.h"

int _configure_narrow_argv(int mode);
int *__p___argc(void);
char ***__p___argv(void);
int main(int count, char **arguments);
_Noreturn void exit(int status);

void mainCRTStartup(void) {
    _configure_narrow_argv(1);
    _initterm(&__xc_a, &__xc_z);
    exit(main(*__p___argc(), *__p___argv()));
}
