/* Opens rust/plug_in.rs, and runs its code on several threads at once. Some are older than the
 * library, and only the first has met it. */

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

#include "check.h"

enum { OLD_THREADS = 2, THREADS = 4, MODELS = 2 };

static pthread_barrier_t compiled;
static void *code[MODELS];
static void (*exercise)(void *code);

#ifdef __GLIBC__
void *__libc_malloc(size_t size);

/* The loader calls this for a thread's first use of the library. */
void *malloc(size_t size) {
    if ((uintptr_t)__builtin_frame_address(0) % 16) abort();
    return __libc_malloc(size);
}
#endif

static void *run(void *first_model) {
    pthread_barrier_wait(&compiled);
    for (int i = 0; i < MODELS; i++) exercise(code[((uintptr_t)first_model + i) % MODELS]);
    return NULL;
}

static void start(pthread_t *threads, uintptr_t from, uintptr_t to) {
    for (uintptr_t i = from; i < to; i++) CHECK(!pthread_create(&threads[i], NULL, run, (void *)i));
}

int main(int count, char **arguments) {
    pthread_t threads[THREADS];
    CHECK(!pthread_barrier_init(&compiled, NULL, THREADS + 1));
    start(threads, 0, OLD_THREADS);

    void *library = dlopen(arguments[count - 1], RTLD_NOW);
    if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
    void *(*compile)(bool) = dlsym(library, "compile");
    bool (*jit_needs_a_call)(void) = dlsym(library, "jit_needs_a_call");
    exercise = dlsym(library, "exercise");
    printf("%s\n", jit_needs_a_call() ? "by a call" : "inline");
    for (int model = 0; model < MODELS; model++) code[model] = compile(model);

    start(threads, OLD_THREADS, THREADS);
    run(NULL);
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
}
