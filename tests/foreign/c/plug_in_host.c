/* Opens rust/plug_in.rs, and runs its code on threads that have not met the library yet. */

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

#include "check.h"

typedef long guard_fn(long tag);
static uint32_t (*tag_that_escapes)(guard_fn *, long);

#ifdef __GLIBC__
void *__libc_malloc(size_t size);

/* The loader calls this for a thread's first use of the library. */
void *malloc(size_t size) {
    if ((uintptr_t)__builtin_frame_address(0) % 16) abort();
    return __libc_malloc(size);
}
#endif

static void *run(void *code) {
    guard_fn *guard = (guard_fn *)code;
    CHECK(guard(1) == 41 && tag_that_escapes(guard, 1) == 0 && tag_that_escapes(guard, 2) == 2);
    return NULL;
}

int main(int count, char **arguments) {
    void *library = dlopen(arguments[count - 1], RTLD_NOW);
    if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
    void *(*compile)(bool) = dlsym(library, "compile");
    bool (*jit_needs_a_call)(void) = dlsym(library, "jit_needs_a_call");
    tag_that_escapes = dlsym(library, "tag_that_escapes");
    printf("%s\n", jit_needs_a_call() ? "by a call" : "inline");

    for (int model = 0; model < 2; model++) {
        void *code = compile(model);
        pthread_t threads[2];
        for (int i = 0; i < 2; i++) CHECK(pthread_create(&threads[i], NULL, run, code) == 0);
        for (int i = 0; i < 2; i++) CHECK(pthread_join(threads[i], NULL) == 0);
        run(code);
    }
}
