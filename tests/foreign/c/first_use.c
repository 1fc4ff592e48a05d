/* Calls each function of clif/registers.clif as the first thing that a thread does. With -DDLOPEN
 * the loader then allocates the thread's chain or poll word, in the middle of that function. */

#include <dlfcn.h>
#include <pthread.h>

#include "check.h"

typedef long of_integers(long, long, long, long, long, long);
typedef long of_floats(double, double, double);
of_integers weigh_integers, poll_integers;
of_floats weigh_floats, poll_floats;

#ifdef DLOPEN
#define FIND(name) ((__typeof__(&name))dlsym(dlopen("./libplug_in.so", RTLD_NOW), #name))
#else
#define FIND(name) name
#endif

/* musl allocates when it starts a thread. */
#if defined(DLOPEN) && defined(__GLIBC__)
static __thread int allocations;
void *__libc_malloc(size_t size);

/* Changes the registers that a function may. */
void *malloc(size_t size) {
    allocations++;
    void *memory = __libc_malloc(size);
#ifdef __x86_64__
    __asm__ volatile(".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
                     "pxor %%xmm\\n, %%xmm\\n\n"
                     ".endr\n"
                     ".irp r, rcx, rdx, rsi, rdi, r8, r9, r10, r11\n"
                     "xor %%\\r, %%\\r\n"
                     ".endr" ::
                         : "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11");
#endif
    return memory;
}
#define ALLOCATES(call) (allocations = 0, (call) && allocations > 0)
#else
#define ALLOCATES(call) (call)
#endif

static void *integers(void *function) {
    CHECK(ALLOCATES(((of_integers *)function)(1, 2, 3, 4, 5, 6) == 123456));
    return NULL;
}

static void *floats(void *function) {
    CHECK(ALLOCATES(((of_floats *)function)(7, 8, 9) == 789));
    return NULL;
}

static void on_new_thread(void *(*body)(void *), void *function) {
    pthread_t thread;
    CHECK(function && pthread_create(&thread, NULL, body, function) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
}

int main(void) {
    on_new_thread(integers, FIND(weigh_integers));
    on_new_thread(floats, FIND(weigh_floats));
    on_new_thread(integers, FIND(poll_integers));
    on_new_thread(floats, FIND(poll_floats));
}
