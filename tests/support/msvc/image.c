/* What every executable and DLL has a copy of: its thread-local block and its constructors. A linker
 * sorts the parts of a section by what follows the dollar sign. */

#include "image.h"

#define IN(name) __attribute__((section(name)))

IN(".tls") char _tls_start = 0;
IN(".tls$ZZZ") char _tls_end = 0;
unsigned _tls_index;

IN(".CRT$XLA") const constructor __xl_a = 0;
IN(".CRT$XLZ") const constructor __xl_z = 0;
IN(".CRT$XCA") const constructor __xc_a = 0;
IN(".CRT$XCZ") const constructor __xc_z = 0;

const struct {
    const void *start, *end, *index, *callbacks;
    unsigned zeroes, flags;
} _tls_used = {&_tls_start, &_tls_end, &_tls_index, &__xl_a + 1, 0, 0};

/* Compilers refer to these, and nothing reads them. */
int _fltused;
const void *const type_info_methods __asm__("??_7type_info@@6B@") = 0;

int _crt_atexit(constructor);
int atexit(constructor function) { return _crt_atexit(function); }
