/* Two libraries take turns at one address. Each has generated code, and a host frame that differs
 * from the other's only in its size. */

#include "traced.h"

#ifdef FRAME_SIZE

#define PASTE(a, b) a##b
#define OWN(prefix) PASTE(prefix, _descend)

void OWN(NAME)(body_fn *body, void *argument, uint64_t depth);

void enter(body_fn *body, void *argument) {
    char room[FRAME_SIZE];
    memset(room, 0xff, sizeof room);
    __asm__ volatile("" : : "r"(room) : "memory");
#ifdef HOST_ONLY
    body(argument);
#else
    OWN(NAME)(body, argument, 0);
#endif
    __asm__ volatile("" : : "r"(room) : "memory");
    (void)capture;
}

#else

#include <dlfcn.h>

static caller_fn *enter;

static void into_library(void *into) { enter(capture, into); }

static void *run(const char *path, captured *into) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    CHECK(library);
    enter = (caller_fn *)dlsym(library, "enter");
    descend(into_library, into, 0);
    return library;
}

int main(void) {
    captured first, second, again;
    void *library = run("./libfirst.so", &first);
    CHECK(reads(&first, "first_descend@11 descend@11"));
    dlclose(library);
    CHECK(reads(&first, "? descend@11"));

    library = run("./libsecond.so", &second);
    void *other = run("./libfirst.so", &again);
    CHECK(reads(&first, "? descend@11") && reads(&second, "second_descend@11 descend@11"));
    dlclose(library);
    CHECK(reads(&second, "? descend@11") && reads(&again, "first_descend@11 descend@11"));
    dlclose(other);

    /* No table comes or goes with these. */
    library = run("./libsmall.so", &first);
    caller_fn *before = enter;
    dlclose(library);
    library = run("./liblarge.so", &second);
    CHECK(enter == before && reads(&first, "descend@11") && reads(&second, "descend@11"));
    dlclose(library);
    return 0;
}

#endif
