/* The system's unwinder passes a try and five cleanups. The next throw must find the try outside them. */

#include <setjmp.h>
#include <unwind.h>

#define SJLJ_NO_UNWIND_ENTRY_POINTS
#include "catchers.h"

static jmp_buf resume;
static catcher *passed;

static _Unwind_Reason_Code stop(int version, _Unwind_Action actions, _Unwind_Exception_Class class,
                                struct _Unwind_Exception *exception, struct _Unwind_Context *frame,
                                void *border) {
    (void)version, (void)class, (void)exception;
    CHECK(!(actions & _UA_END_OF_STACK));
    if (_Unwind_GetCFA(frame) > (uintptr_t)border) longjmp(resume, 1);
    return _URC_NO_REASON;
}

static void unwind(uint64_t border) {
    static struct _Unwind_Exception exception;
    _Unwind_ForcedUnwind(&exception, stop, (void *)border);
    CHECK(!"it returned");
}

static uintptr_t head(void) {
    sjlj_chain chain = {0};
    sjlj_swap_chain(&chain);
    uintptr_t word = chain.head;
    sjlj_swap_chain(&chain);
    return word;
}

static void unwind_and_throw(uint64_t argument) {
    char border;
    uintptr_t outer = head();
    if (!setjmp(resume)) {
        passed(unwind, (uintptr_t)&border);
        CHECK(!"the frames were left alone");
    }
    CHECK(head() == outer);
    sjlj_throw(1, argument, 0);
}

int main(void) {
    catcher *catchers[] = {catch_at_once, catch_unless_zero, catch_cleaned_up};
    for (size_t i = 0; i < sizeof catchers / sizeof *catchers; i++) {
        passed = catchers[i];
        CHECK(catch_at_once(unwind_and_throw, 7) == 7);
    }
}
