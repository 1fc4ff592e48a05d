/* Stands in for macOS's system library. A name that is not in the table is glibc's, whose headers
 * the tests' C is compiled with. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loader.h"

/* In thread_local.S, which calls the next function at a thread's first access. */
void tlv_get_addr(void);

__thread char *thread_variables;

void allocate_thread_variables(void) {
    enum { ALIGNMENT = 64 };
    struct span template = image.thread_template;
    thread_variables = aligned_alloc(ALIGNMENT, (template.size / ALIGNMENT + 1) * ALIGNMENT);
    if (!thread_variables) refuse("no memory");
    memcpy(thread_variables, template.start, template.size);
}

int __cxa_thread_atexit_impl(void destructor(void *), void *variable, void *module);

static void tlv_atexit(void destructor(void *), void *variable) {
    __cxa_thread_atexit_impl(destructor, variable, &image);
}

static int *error_number(void) { return &errno; }

static int thread_id(pthread_t thread, uint64_t *id) {
    *id = thread ? thread : pthread_self();
    return 0;
}

struct start {
    void *function, *argument;
};

static void *start_thread(void *boxed) {
    struct start start = *(struct start *)boxed;
    free(boxed);
    return (void *)call_outermost((uintptr_t)start.argument, NULL, NULL, start.function);
}

static int create_thread(pthread_t *thread, const pthread_attr_t *attributes, void *function, void *argument) {
    struct start *start = malloc(sizeof *start);
    if (!start) return ENOMEM;
    *start = (struct start){function, argument};
    return pthread_create(thread, attributes, start_thread, start);
}

static struct span stack_of(pthread_t thread) {
    pthread_attr_t attributes;
    void *low;
    size_t size;
    if (pthread_getattr_np(thread, &attributes) || pthread_attr_getstack(&attributes, &low, &size))
        refuse("cannot find a thread's stack");
    pthread_attr_destroy(&attributes);
    return (struct span){low, size};
}

static size_t stack_size(pthread_t thread) { return stack_of(thread).size; }

static const void *stack_top(pthread_t thread) { return stack_of(thread).start + stack_size(thread); }

static void fill_with_pattern(char *bytes, const char *pattern, size_t size) {
    for (size_t i = 0; i < size; i++) bytes[i] = pattern[i % 16];
}

/* Where a frame's size calls for a probe, Linux grows the stack without one. */
static void check_stack(void) {}

struct unwind_sections {
    const void *header;
    struct span eh_frame, unwind_info;
};

static bool find_unwind_sections(const char *address, struct unwind_sections *sections) {
    *sections = (struct unwind_sections){image.text.start, image.eh_frame, image.unwind_info};
    return (uintptr_t)address - (uintptr_t)image.text.start < image.text.size;
}

/* The image is never unloaded. */
static void on_unload(void *callback) { (void)callback; }

static void clear_cache(char *start, char *end) { __builtin___clear_cache(start, end); }

static uintptr_t stack_guard = 0x5a17c0de00ff0a00;

#ifdef __aarch64__
/* Apple passes every variadic argument on the stack. So does Linux, once the registers are used up. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#define OTHER_REGISTERS \
    long x3, long x4, long x5, long x6, long x7, \
    double d0, double d1, double d2, double d3, double d4, double d5, double d6, double d7
#define FORWARD(call) \
    va_list arguments; \
    va_start(arguments, d7); \
    int count = call; \
    va_end(arguments); \
    return count

static int apple_printf(const char *format, long x1, long x2, OTHER_REGISTERS, ...) {
    FORWARD(vprintf(format, arguments));
}

static int apple_fprintf(FILE *stream, const char *format, long x2, OTHER_REGISTERS, ...) {
    FORWARD(vfprintf(stream, format, arguments));
}

static int apple_sprintf(char *text, const char *format, long x2, OTHER_REGISTERS, ...) {
    FORWARD(vsprintf(text, format, arguments));
}

static int apple_snprintf(char *text, size_t size, const char *format, OTHER_REGISTERS, ...) {
    FORWARD(vsnprintf(text, size, format, arguments));
}
#endif

static const struct {
    const char *name;
    void *address;
} stand_ins[] = {
    {"_tlv_bootstrap", tlv_get_addr},
    {"_tlv_atexit", tlv_atexit},
    /* glibc has these only in its static part. */
    {"atexit", atexit},
    {"pthread_atfork", pthread_atfork},
    {"__error", error_number},
    {"__bzero", bzero},
    {"memset_pattern16", fill_with_pattern},
    {"___chkstk_darwin", check_stack},
    {"__chkstk_darwin", check_stack},
    {"__clear_cache", clear_cache},
    {"__stack_chk_guard", &stack_guard},
    {"pthread_create", create_thread},
    {"pthread_threadid_np", thread_id},
    {"pthread_get_stackaddr_np", stack_top},
    {"pthread_get_stacksize_np", stack_size},
    {"_dyld_find_unwind_sections", find_unwind_sections},
    {"_dyld_register_func_for_remove_image", on_unload},
#ifdef __aarch64__
    {"printf", apple_printf},
    {"fprintf", apple_fprintf},
    {"sprintf", apple_sprintf},
    {"snprintf", apple_snprintf},
#endif
};

void *system_symbol(const char *name) {
    for (size_t i = 0; i < sizeof stand_ins / sizeof *stand_ins; i++)
        if (strcmp(name, stand_ins[i].name) == 0) return stand_ins[i].address;
    return dlsym(RTLD_DEFAULT, name);
}
