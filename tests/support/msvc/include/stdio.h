/* What the tests use of the Universal C Runtime's header, where `fprintf` is inline too. */

#pragma once
#include <stdarg.h>
#include <stddef.h>

typedef struct FILE FILE;
FILE *__acrt_iob_func(unsigned index);
#define stdout __acrt_iob_func(1)
#define stderr __acrt_iob_func(2)

int puts(const char *text);
int fflush(FILE *file);
int __stdio_common_vfprintf(size_t options, FILE *file, const char *format, void *locale, va_list arguments);

static inline int fprintf(FILE *file, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int written = __stdio_common_vfprintf(0, file, format, NULL, arguments);
    va_end(arguments);
    return written;
}
