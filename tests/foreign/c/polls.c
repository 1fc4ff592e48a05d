/* Stack overflow and interrupts from C. With an argument, it misuses a limit and must abort. */

#include "check.h"

#include <signal.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <pthread.h>
#include <sys/resource.h>
#endif

/* tests/hosts/clif/polls.clif. */
typedef struct vm {
    sjlj_chain chain;
    sjlj_poll_word word;
    uint64_t entered, cleaned;
} vm;
typedef uint64_t generated(vm *, uint64_t);
generated dive, spin, spin_and_catch, visit, owning, runaway_cleanup, large;

/* The guide begins. */
static sjlj_limit limit; /* sjlj_interrupt(&limit) is safe in a signal handler. */

static int handler(void *data, int stop, sjlj_exception *exception) {
    *exception = (sjlj_exception){stop == SJLJ_STOP_OVERFLOW ? 1 : 2, {(uintptr_t)data, 0}};
    return 1;
}

static int run(void (*program)(void *), sjlj_exception *caught) {
    sjlj_limit_for_thread(&limit);
    limit.handler = handler;
    sjlj_enter_limit(&limit, sjlj_thread_poll_word());
    int threw = sjlj_try(program, NULL, caught);
    sjlj_leave_limit(&limit);
    return threw;
}
/* The guide ends. */

static vm machine;

typedef struct call {
    generated *function;
    uint64_t argument, result;
} call;

static void make(void *argument) {
    call *c = argument;
    c->result = c->function(&machine, c->argument);
}

/* The tag that a function throws, or 0. */
static FRAME uint32_t thrown_by(generated *function, uint64_t argument) {
    call c = {function, argument, 0};
    sjlj_exception caught = {0, {0, 0}};
    machine.entered = machine.cleaned = 0;
    sjlj_try(make, &c, &caught);
    return caught.tag;
}

static sjlj_limit small_limit(void) {
    const char *here = __builtin_frame_address(0);
    return (sjlj_limit){.low = here - (128 << 10), .headroom = 32 << 10, .handler = handler};
}

static void recurse(void *unused) {
    (void)unused;
    machine.entered = machine.cleaned = 0;
    owning(&machine, 2);
}

static void *overflow_own_stack(void *unused) {
    sjlj_exception caught;
    limit.data = &machine;
    CHECK(run(recurse, &caught) && is(caught, 1, (uintptr_t)&machine, 0));
    CHECK(machine.entered > 1000 && machine.entered == machine.cleaned);
    return unused;
}

static void *interrupt(void *target) {
    sjlj_interrupt(target);
    return NULL;
}

#ifdef _WIN32
typedef HANDLE thread;
static thread spawn(void *(*work)(void *), void *argument) {
    return CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)(void (*)(void))work, argument, 0, NULL);
}
static void join(thread t) { WaitForSingleObject(t, INFINITE); }
#else
typedef pthread_t thread;
static thread spawn(void *(*work)(void *), void *argument) {
    thread t;
    pthread_attr_t attributes;
    CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, 1 << 20));
    CHECK(!pthread_create(&t, &attributes, work, argument) && !pthread_attr_destroy(&attributes));
    return t;
}
static void join(thread t) { pthread_join(t, NULL); }
#endif

static void on_ctrl_c(int signal) {
    (void)signal;
    sjlj_interrupt(&limit);
}

static void (*on_visit)(void);
void host(vm *v) {
    CHECK(v == &machine);
    on_visit();
}

static void press_ctrl_c(void) { raise(SIGINT); }

static void overflows(void) {
    sjlj_limit small = small_limit();
    sjlj_enter_limit(&small, sjlj_thread_poll_word());
    uint64_t first = 0;
    for (int round = 0; round < 100; round++) {
        CHECK(thrown_by(owning, 3) == 1 && machine.entered == machine.cleaned);
        first = first ? first : machine.entered;
        CHECK(machine.entered == first);
        if (round == 50) CHECK(thrown_by(owning, -1) == 1 && machine.cleaned == 0);
    }
    CHECK(thrown_by(runaway_cleanup, 3) == 1);
    CHECK(machine.entered > 10 && machine.entered == machine.cleaned);
    sjlj_leave_limit(&small);
    CHECK(thrown_by(dive, 10000) == 0);
}

/* Makes its exception with code that polls, and takes only every other interrupt. */
static int busy_handler(void *data, int stop, sjlj_exception *exception) {
    static int interrupts;
    call constructor = {dive, 50, 0};
    sjlj_interrupt(data);
    CHECK(!sjlj_try(make, &constructor, exception) && sjlj_cancel_interrupt(data));
    *exception = (sjlj_exception){10 + stop, {0, 0}};
    return stop == SJLJ_STOP_OVERFLOW || interrupts++ % 2;
}

static void interrupts(void) {
    sjlj_poll_word *word = sjlj_thread_poll_word();
    CHECK(!sjlj_hold_interrupts(word, 1) && !sjlj_hold_interrupts(word, 0));
    CHECK(sjlj_limit_for_thread(&limit));
    sjlj_interrupt(&limit);
    CHECK(thrown_by(dive, 1) == 0);
    sjlj_enter_limit(&limit, word);
    CHECK(thrown_by(spin, 0) == 2 && thrown_by(dive, 1) == 0);

    signal(SIGINT, on_ctrl_c);
    on_visit = press_ctrl_c;
    CHECK(thrown_by(visit, 1) == 2);
    thread sender = spawn(interrupt, &limit);
    CHECK(spin_and_catch(&machine, 0) == (uintptr_t)&machine);
    join(sender);

    sjlj_limit inner = small_limit();
    inner.handler = busy_handler;
    inner.data = &inner;
    sjlj_interrupt(&limit);
    sjlj_enter_limit(&inner, word);
    CHECK(!sjlj_hold_interrupts(word, 7) && thrown_by(dive, 1) == 0);
    CHECK(sjlj_hold_interrupts(word, 0) == 1 && thrown_by(dive, 1) == 2);
    CHECK(thrown_by(owning, -1) == 11);
    for (uint32_t round = 0; round < 2; round++) {
        sjlj_interrupt(&inner);
        CHECK(thrown_by(dive, 1) == 12 * round);
    }
    sjlj_interrupt(&limit);
    sjlj_leave_limit(&inner);
    CHECK(thrown_by(dive, 1) == 2);
    sjlj_leave_limit(&limit);
    CHECK(!sjlj_cancel_interrupt(&limit));
}

/* Recurses without end, and counts what its own try catches. */
static int runaway_handler(void *data, int stop, sjlj_exception *exception) {
    call runaway = {dive, -1, 0};
    *(int *)data += sjlj_try(make, &runaway, exception);
    return handler(NULL, stop, exception);
}

static void careless_uses(void) {
    int caught = 0;
    sjlj_limit small = small_limit();
    sjlj_poll_word *word = sjlj_thread_poll_word();
    small.high = __builtin_frame_address(0);
    sjlj_enter_limit(&small, word);
    CHECK(thrown_by(large, 0) == 1 && !sjlj_hold_interrupts(word, 1));
    sjlj_leave_limit(&small);

    sjlj_interrupt(&small);
    sjlj_enter_limit(&small, word);
    CHECK(thrown_by(dive, 1) == 2);
    small.handler = runaway_handler;
    small.data = &caught;
    CHECK(thrown_by(dive, -1) == 1 && caught == 2);
    sjlj_leave_limit(&small);
}

/* The limit is still the one that was made for another thread. */
static void *overflow_under_anothers_limit(void *unused) {
    sjlj_enter_limit(&limit, sjlj_thread_poll_word());
    CHECK(thrown_by(dive, 3) == 0 && thrown_by(dive, -1) == 1);
    sjlj_leave_limit(&limit);
    return unused;
}

static void misuse(const char *how) {
    sjlj_limit outer = small_limit(), inner = small_limit();
    inner.handler = NULL;
    if (!strcmp(how, "small")) inner.high = (const char *)inner.low + (16 << 10);
    if (!strcmp(how, "elsewhere")) inner.high = (const char *)inner.low + (64 << 10);
    if (!strcmp(how, "leave")) sjlj_leave_limit(&outer);
    sjlj_enter_limit(&outer, sjlj_thread_poll_word());
    sjlj_enter_limit(&inner, sjlj_thread_poll_word());
    if (!strcmp(how, "twice")) sjlj_enter_limit(&outer, sjlj_thread_poll_word());
    if (!strcmp(how, "order")) sjlj_leave_limit(&outer);
    thrown_by(dive, -1);
}

int main(int count, char **arguments) {
    if (count > 1) {
        misuse(arguments[1]);
        return 0;
    }
#ifdef RAISES_LIMIT
    struct rlimit size;
    CHECK(!getrlimit(RLIMIT_STACK, &size));
    size.rlim_cur = 512 << 20;
    CHECK(!setrlimit(RLIMIT_STACK, &size));
#endif
    overflow_own_stack(NULL);
    join(spawn(overflow_under_anothers_limit, NULL));
    join(spawn(overflow_own_stack, NULL));
    careless_uses();
    overflows();
    interrupts();
    return 0;
}
