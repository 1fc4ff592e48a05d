/* The entry point of a DLL. */

#include "image.h"

enum { PROCESS_ATTACH = 1 };

int _DllMainCRTStartup(void *module, unsigned reason, void *reserved) {
    (void)module, (void)reserved;
    if (reason == PROCESS_ATTACH) _initterm(&__xc_a, &__xc_z);
    return 1;
}
