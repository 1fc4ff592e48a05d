/* Steps through the ways out of a generated function, and has RtlVirtualUnwind find the caller from
 * each instruction, as a profiler would. A way out is all that runs after the last call or landing. */

#include <windows.h>

#include "../linked/catchers.h"

enum { TRAP_FLAG = 0x100 };

/* The function under test, its registers on entry, and what has been seen since it last got control. */
static DWORD64 watched;
static CONTEXT entry;
static volatile BOOL stepping, inside;
static volatile int steps, mistakes;
static volatile DWORD64 first_mistake;

static BOOL finds_caller(CONTEXT context, DWORD64 image, RUNTIME_FUNCTION *function, DWORD64 caller) {
    void *data;
    DWORD64 frame;
    RtlVirtualUnwind(UNW_FLAG_NHANDLER, image, context.Rip, function, &context, &data, &frame, NULL);
    return context.Rip == caller && context.Rsp == entry.Rsp + 8 && context.Rbp == entry.Rbp;
}

static LONG CALLBACK on_step(EXCEPTION_POINTERS *event) {
    static DWORD64 caller;
    CONTEXT *context = event->ContextRecord;
    if (event->ExceptionRecord->ExceptionCode != EXCEPTION_SINGLE_STEP) return EXCEPTION_CONTINUE_SEARCH;
    if (context->Rip == watched) {
        entry = *context;
        caller = *(DWORD64 *)context->Rsp;
    }
    DWORD64 image;
    RUNTIME_FUNCTION *function = RtlLookupFunctionEntry(context->Rip, &image, NULL);
    BOOL was_inside = inside;
    inside = function && image + function->BeginAddress == watched;
    if (inside) {
        if (!was_inside) steps = mistakes = 0;
        steps++;
        if (!finds_caller(*context, image, function, caller) && !mistakes++) first_mistake = context->Rip;
    }
    context->EFlags = stepping ? context->EFlags | TRAP_FLAG : context->EFlags & ~TRAP_FLAG;
    return EXCEPTION_CONTINUE_EXECUTION;
}

/* Calls `outer`, which is or calls `function`. */
static int check(const char *name, void *function, catcher *outer, body *body, uint64_t argument) {
    watched = (DWORD64)function;
    steps = mistakes = 0;
    stepping = TRUE;
    __writeeflags(__readeflags() | TRAP_FLAG);
    outer(body, argument);
    stepping = FALSE;
    CHECK(steps >= 3);
    if (mistakes)
        fprintf(stderr, "%s: %d of %d steps lose the caller, first at +%#x\n", name, mistakes, steps,
                (unsigned)(first_mistake - watched));
    return mistakes;
}

static void quiet(uint64_t argument) { (void)argument; }
static void loud(uint64_t argument) { sjlj_throw(1, argument, 0); }
static void one_clean_up(uint64_t argument) { clean_up(loud, argument, 1); }

#define RETURNS(catcher) \
    (check(#catcher ", at once", catcher, catcher, quiet, 0) + \
     check(#catcher ", after a return", catcher, catcher, quiet, 7) + \
     check(#catcher ", after a catch", catcher, catcher, loud, 7))

catcher catch_apart, catch_in_large_frame;

int main(void) {
    CHECK(AddVectoredExceptionHandler(TRUE, on_step));
    int mistakes = RETURNS(catch_at_once) + RETURNS(catch_unless_zero) + RETURNS(catch_second_hand) +
                   RETURNS(catch_cleaned_up) + RETURNS(catch_apart) + RETURNS(catch_in_large_frame);
    mistakes += check("clean_up, throwing again", clean_up, catch_at_once, one_clean_up, 7);
    mistakes += check("sjlj_throw", sjlj_throw, catch_at_once, loud, 7);
    return mistakes != 0;
}
