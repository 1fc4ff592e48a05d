/* A backtrace through two libraries that each carry a runtime, and cannot see each other's symbols. */

#ifdef NAME

#include "traced.h"

#define PASTE(a, b) a##b
#define OWN(prefix) PASTE(prefix, _descend)

void OWN(NAME)(body_fn *body, void *argument, uint64_t depth);

void enter(body_fn *body, void *argument) { OWN(NAME)(body, argument, 0); }

void check(void *expected) {
    captured seen;
    capture(&seen);
    CHECK(reads(&seen, expected));
}

#else

#include <dlfcn.h>

typedef void body_fn(void *);
static void (*enter[2])(body_fn *, void *);
static body_fn *check[2];

static void check_both(void *expected) {
    check[0](expected);
    check[1](expected);
}

static void enter_second(void *expected) { enter[1](check_both, expected); }

int main(void) {
    const char *paths[] = {"./libfirst.so", "./libsecond.so"};
    for (int index = 0; index < 2; index++) {
        void *library = dlopen(paths[index], RTLD_NOW | RTLD_LOCAL);
        if (!library) return 2;
        enter[index] = dlsym(library, "enter");
        check[index] = dlsym(library, "check");
    }
    enter[0](enter_second, "second_descend@11 first_descend@11");
    return 0;
}

#endif
