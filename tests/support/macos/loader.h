/* What the loader's parts share. */

#include <stddef.h>
#include <stdint.h>

struct span {
    const char *start;
    size_t size;
};

/* The one executable in this process, as it is mapped. */
extern struct image {
    struct span text, eh_frame, unwind_info;
    /* The first value of every thread's variables. */
    struct span thread_template;
} image;

/* Prints a message, and exits with a status that no test expects. */
_Noreturn void refuse(const char *format, ...);

/* What stands in for a symbol of macOS's system library, named as in C. Null if nothing does. */
void *system_symbol(const char *name);

/* Calls `function(a, b, c)` with a null frame pointer. On macOS, each stack's frames end that way. */
uintptr_t call_outermost(uintptr_t a, const void *b, const void *c, const void *function);
