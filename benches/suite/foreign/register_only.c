// Stands in for LLVM's SjLj unwinder where its source is not at hand: enough to enter a try, by
// the calls that clang's code makes, but not to throw.

#include <stdlib.h>

static _Thread_local void *newest;

void _Unwind_SjLj_Register(void **context) {
    *context = newest;
    newest = context;
}

void _Unwind_SjLj_Unregister(void **context) { newest = *context; }

void _Unwind_SjLj_Resume(void) { abort(); }

void __gxx_personality_sj0(void) { abort(); }
