/* What libunwind uses of macOS's header. */

#include <stdint.h>

struct mach_header;
extern "C" void _dyld_register_func_for_remove_image(void (*)(const struct mach_header *, intptr_t));
