/* The C interface of cranelift-sjlj's runtime. Licence: Apache-2.0 WITH LLVM-exception.
 *
 * A throw is a jump: the frames it leaves run nothing, as with longjmp. They must hold no lock, no
 * memory to free and no C++ object with a destructor, unless they were compiled for SjLj exceptions
 * and the program uses the personality model. */

#ifndef CRANELIFT_SJLJ_H
#define CRANELIFT_SJLJ_H

#include <stddef.h>
#include <stdint.h>

/* It rises with each change of a layout, and objects from another version must be compiled again. */
#define SJLJ_ABI_VERSION 7

/* The symbol of a variable that runtimes share has the version in it. Its name in C stays the same. */
#define SJLJ_SYMBOL_OF_VERSION_(version, name) sjlj_v##version##name
#define SJLJ_SYMBOL_(version, name) SJLJ_SYMBOL_OF_VERSION_(version, name)
#define sjlj_v1_global_head SJLJ_SYMBOL_(SJLJ_ABI_VERSION, _global_head)
#define sjlj_v1_global_poll_word SJLJ_SYMBOL_(SJLJ_ABI_VERSION, _global_poll_word)

#ifdef __cplusplus
#define SJLJ_NORETURN [[noreturn]]
#define SJLJ_ALIGNED_16 alignas(16)
extern "C" {
#else
#define SJLJ_NORETURN _Noreturn
#define SJLJ_ALIGNED_16 _Alignas(16)
#endif

/* Zero is an ordinary value for all three fields. */
typedef struct sjlj_exception {
    uint32_t tag;
    uintptr_t payload[2];
} sjlj_exception;

/* Whose exception it is. Only a native one has a payload that your language made. */
typedef enum sjlj_exception_kind {
    SJLJ_NATIVE = 0, /* any tag but SJLJ_FOREIGN_TAG */
    SJLJ_PANIC = 1,  /* a Rust panic on its way across generated code */
    SJLJ_FOREIGN = 2 /* another language's exception, or anything else with that tag */
} sjlj_exception_kind;

static inline sjlj_exception_kind sjlj_kind_of(const sjlj_exception *exception) {
    if (exception->tag != UINT32_MAX) return SJLJ_NATIVE;
    return exception->payload[1] == UINT64_C(0x534A4C4A50414E43) ? SJLJ_PANIC : SJLJ_FOREIGN;
}

/* The frames that are inside a try. All zero bytes make an empty chain. */
typedef struct sjlj_chain {
    uintptr_t head;
} sjlj_chain;

/* Throws on the current chain: the thread's, or the global one in a program compiled for that. */
SJLJ_NORETURN void sjlj_throw(uint32_t tag, uintptr_t exn0, uintptr_t exn1);

/* The same, for an exception that was caught and goes on its way: the first-throw hook does not run. */
SJLJ_NORETURN void sjlj_rethrow(uint32_t tag, uintptr_t exn0, uintptr_t exn1);

/* Calls body(argument). Returns 0 if it returns; if it throws, fills *caught and returns 1. */
int sjlj_try(void (*body)(void *), void *argument, sjlj_exception *caught);

/* The same, for a chain kept in a vmctx or behind the pinned register. */
SJLJ_NORETURN void sjlj_throw_on(sjlj_chain *chain, uint32_t tag, uintptr_t exn0, uintptr_t exn1);
SJLJ_NORETURN void sjlj_rethrow_on(sjlj_chain *chain, uint32_t tag, uintptr_t exn0, uintptr_t exn1);
int sjlj_try_on(sjlj_chain *chain, void (*body)(void *), void *argument, sjlj_exception *caught);

/* Drops the Rust value, the panic or the C++ exception that a caught exception stands for, in place of
 * throwing it again. It does nothing for any other exception, or a second time, and never throws. */
void sjlj_release(uint32_t tag, uintptr_t exn0, uintptr_t exn1);

/* For the C++ part of this header: says what ends the exception that a ticket stands for. */
#define sjlj_set_cxx_release_ SJLJ_SYMBOL_(SJLJ_ABI_VERSION, _set_cxx_release)
void sjlj_set_cxx_release_(void (*release)(uintptr_t ticket));

/* The chain of code compiled for a plain global. An emitted runtime has it if emitted for that. */
extern sjlj_chain sjlj_v1_global_head;

/* Exchanges the current chain with *parked. Give each fiber a chain, and call this just before
 * resuming the fiber and again when it has yielded or finished. */
void sjlj_swap_chain(sjlj_chain *parked);

/* Hooks are shared by all threads. Each setter returns the old hook; NULL is the default. A hook
 * may throw: the new exception replaces the old one and runs the hooks again. */
typedef void (*sjlj_throw_hook)(const sjlj_exception *exception);
typedef void (*sjlj_jump_hook)(const sjlj_exception *exception, const void *frame);

/* Runs at every throw and rethrow, with the thrower's frames still on the stack. */
sjlj_throw_hook sjlj_set_throw_hook(sjlj_throw_hook hook);

/* Runs before that hook at every throw, but at no rethrow: the place to capture a backtrace. It also
 * runs when _Unwind_SjLj_RaiseException or _Unwind_SjLj_ForcedUnwind is given a foreign exception. */
sjlj_throw_hook sjlj_set_first_throw_hook(sjlj_throw_hook hook);

/* Runs before every jump; one throw may jump several times. `frame` is the stack pointer of the
 * frame about to be resumed: everything on that stack below it is about to vanish, and nothing at or
 * above it is. Arguments passed on the stack lie in the caller's frame, so compare a local's address. */
sjlj_jump_hook sjlj_set_jump_hook(sjlj_jump_hook hook);

/* Runs when no handler exists. If it returns, the runtime prints the tag and aborts. */
sjlj_throw_hook sjlj_set_uncaught_hook(sjlj_throw_hook hook);

/* Backtraces have the functions that were compiled with backtraces on. An emitted runtime has these
 * entries if it was too. A frame is a number that no other call gets while the process lives. */
typedef uint64_t sjlj_frame;

typedef struct sjlj_call_site {
    const char *function; /* Valid while the function's code is loaded. */
    uint32_t source_loc;  /* UINT32_MAX if the instruction has none. */
} sjlj_call_site;

/* Writes the running calls of generated code, innermost first, and returns how many: at most
 * `capacity`. Host frames are crossed and left out. It is not for signal handlers. */
size_t sjlj_capture_backtrace(sjlj_frame *frames, size_t capacity);

/* Fills *site and returns 1, or returns 0 if the frame's code has been freed or unloaded. */
int sjlj_resolve_frame(sjlj_frame frame, sjlj_call_site *site);

/* Stack overflow and interrupts, for code that calls the intrinsic sjlj_poll. An emitted runtime has
 * these if it was emitted with a poll word (`--poll-word`), or into an object that polls. */

/* What a poll compares the stack pointer with. All zero bytes make one whose polls do nothing. */
typedef struct sjlj_poll_word {
    uintptr_t private_[2];
} sjlj_poll_word;

/* The running thread's word, and that of code compiled for a plain global. An emitted runtime has only
 * the one that it was emitted for, and neither for a word in a vmctx or behind the pinned register. */
sjlj_poll_word *sjlj_thread_poll_word(void);
extern sjlj_poll_word sjlj_v1_global_poll_word;

enum { SJLJ_STOP_OVERFLOW = 1, SJLJ_STOP_INTERRUPT = 2 };

/* Fills *exception and returns 1 to have the poll throw it; it must not yield. After 0, an interrupted
 * program goes on, and one that has overflowed aborts. No interrupt arrives while a handler runs. */
typedef int (*sjlj_stop_handler)(void *data, int stop, sjlj_exception *exception);

/* How deep one stack may grow, and the target of interrupts for the code on it. Start from zero bytes.
 * The stack overflows `headroom` bytes above `low`, and at least 16 KiB. The cleanups of an overflow can
 * use a quarter of those; half must hold the deepest helper, hook or handler. With `high`, the stack's
 * other end, the runtime notices a stack that is too small, and code that runs on another one. */
typedef struct sjlj_limit {
    const void *low;
    uintptr_t headroom;
    sjlj_stop_handler handler;
    void *data;
    const void *high;
    uintptr_t private_[6];
} sjlj_limit;

/* Sets `low`, `high` and `headroom` for the running thread's stack. Returns 0 if the system does not say. */
int sjlj_limit_for_thread(sjlj_limit *limit);

/* Between these two, polls of the word use the limit, and neither may move. Limits nest, and are left
 * in reverse order on the thread that entered them: enter a fiber's just before resuming the fiber, and
 * leave it when that has yielded or finished. Interrupts of the outer ones still arrive. Leaving a limit
 * from its own stack ends a hold on its interrupts. */
void sjlj_enter_limit(sjlj_limit *limit, sjlj_poll_word *word);
void sjlj_leave_limit(sjlj_limit *limit);

/* Makes a poll call the limit's handler. Any thread or signal handler may call this at any time. The
 * interrupt waits until the limit is entered and some code polls; several that wait count as one. */
void sjlj_interrupt(sjlj_limit *limit);

/* Withdraws an interrupt that still waits. Returns 1 if there was one. */
int sjlj_cancel_interrupt(sjlj_limit *limit);

/* Says whether interrupts are to wait while the word's innermost limit runs. Returns the old setting. */
int sjlj_hold_interrupts(sjlj_poll_word *word, int hold);

/* The personality model's unwinder follows the Itanium C++ ABI, level I. These declarations stand
 * in for <unwind.h>, whose accessors belong to another unwinder and must not be given our contexts.
 * Define SJLJ_NO_UNWIND_ENTRY_POINTS if that header declares the _Unwind_SjLj_ functions already. */

typedef enum sjlj_unwind_reason {
    SJLJ_URC_NO_REASON = 0,
    SJLJ_URC_FOREIGN_EXCEPTION_CAUGHT = 1,
    SJLJ_URC_FATAL_PHASE2_ERROR = 2,
    SJLJ_URC_FATAL_PHASE1_ERROR = 3,
    SJLJ_URC_END_OF_STACK = 5,
    SJLJ_URC_HANDLER_FOUND = 6,
    SJLJ_URC_INSTALL_CONTEXT = 7,
    SJLJ_URC_CONTINUE_UNWIND = 8
} sjlj_unwind_reason;

enum {
    SJLJ_UA_SEARCH_PHASE = 1,
    SJLJ_UA_CLEANUP_PHASE = 2,
    SJLJ_UA_HANDLER_FRAME = 4,
    SJLJ_UA_FORCE_UNWIND = 8,
    SJLJ_UA_END_OF_STACK = 16
};

typedef struct sjlj_unwind_context sjlj_unwind_context;

typedef struct sjlj_unwind_exception {
    SJLJ_ALIGNED_16 uint64_t exception_class;
    void (*exception_cleanup)(sjlj_unwind_reason reason, struct sjlj_unwind_exception *exception);
    uintptr_t private_1, private_2;
} sjlj_unwind_exception;

typedef sjlj_unwind_reason (*sjlj_personality)(int version, int actions, uint64_t exception_class,
                                               sjlj_unwind_exception *exception,
                                               sjlj_unwind_context *context);

/* `context` is NULL with SJLJ_UA_END_OF_STACK. The function is not asked about direct-model frames
 * or sjlj_try, which see a forced unwind as a foreign exception. */
typedef sjlj_unwind_reason (*sjlj_unwind_stop)(int version, int actions, uint64_t exception_class,
                                               sjlj_unwind_exception *exception,
                                               sjlj_unwind_context *context, void *argument);

/* A handler sees an exception of another class as this tag, a pointer to its header and this mark.
 * Throwing the three again rethrows it. A handler that uses the words and keeps the exception ends it
 * with sjlj_unwind_delete_exception; for any other, the compiler adds that. Afterwards, and if no
 * handler ever received them, the three words are an ordinary exception. */
#define SJLJ_FOREIGN_TAG UINT32_MAX
#define SJLJ_FOREIGN_MARK UINT64_C(0x534A4C4A4652474E)

#ifndef SJLJ_NO_UNWIND_ENTRY_POINTS
/* These three return only if there is no handler, or on an error. */
sjlj_unwind_reason _Unwind_SjLj_RaiseException(sjlj_unwind_exception *exception);
sjlj_unwind_reason _Unwind_SjLj_Resume_or_Rethrow(sjlj_unwind_exception *exception);
sjlj_unwind_reason _Unwind_SjLj_ForcedUnwind(sjlj_unwind_exception *exception, sjlj_unwind_stop stop,
                                             void *argument);
/* Continues the second phase after a cleanup. */
SJLJ_NORETURN void _Unwind_SjLj_Resume(sjlj_unwind_exception *exception);
#endif

void sjlj_unwind_delete_exception(sjlj_unwind_exception *exception);

/* Fills *out with what handlers see of the exception. Returns 1 if sjlj_throw made it, else 0. */
int sjlj_unwind_get_exception(const sjlj_unwind_exception *exception, sjlj_exception *out);

/* The call site plus one: 0 for no action, 1 for terminate, n + 1 for row n of the table. */
intptr_t sjlj_unwind_get_ip(const sjlj_unwind_context *context);
/* Chooses the landing pad: pass the row's dispatch index plus one. */
void sjlj_unwind_set_ip(sjlj_unwind_context *context, intptr_t ip);
/* Register 0 is the exception's header and register 1 the selector. Set both before installing. */
uintptr_t sjlj_unwind_get_gr(const sjlj_unwind_context *context, int index);
void sjlj_unwind_set_gr(sjlj_unwind_context *context, int index, uintptr_t value);
const uint8_t *sjlj_unwind_get_lsda(const sjlj_unwind_context *context);
/* The frame's stack pointer. */
uintptr_t sjlj_unwind_get_cfa(const sjlj_unwind_context *context);

/* The default personality, for routines that wrap it. */
sjlj_unwind_reason sjlj_v1_personality(int version, int actions, uint64_t exception_class,
                                       sjlj_unwind_exception *exception, sjlj_unwind_context *context);

#ifdef __cplusplus
}
#endif

/* C++ hosts convert at the border: call generated code inside sjlj::catching, and write the helpers
 * that it calls with sjlj::throwing. Then destructors run on the C++ side and cleanups on the other.
 *
 *     extern "C" int digit(const char *text) {
 *         return sjlj::throwing([&] { return std::stoi(text); });
 *     }
 *     int run() { return sjlj::catching([] { return generated("x"); }); } // std::invalid_argument
 */
#if defined(__cplusplus) && (defined(__cpp_exceptions) || defined(_CPPUNWIND)) && defined(__has_include)
#if __has_include(<exception>)
extern "C++" {

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <new>
#include <type_traits>

/* A C++ exception crosses generated code as SJLJ_FOREIGN_TAG, a ticket and this mark. */
#define SJLJ_CXX_MARK UINT64_C(0x534A4C4A43585820)

/* A program and its libraries share what has this, even if they hide their other symbols. */
#if defined(__GNUC__) && !defined(_WIN32)
#define SJLJ_SHARED __attribute__((visibility("default")))
#else
#define SJLJ_SHARED
#endif

namespace sjlj {

/* An exception of the language, while it is in C++ code. `catching` throws it, and `throwing` takes it. */
class SJLJ_SHARED error : public std::exception {
public:
    explicit error(const sjlj_exception &thrown) noexcept : value(thrown) {}
    const char *what() const noexcept override { return "an exception from generated code"; }
    sjlj_exception value;
};

namespace detail {

/* What `catching` throws, and `throwing` therefore rethrows. */
struct SJLJ_SHARED caught_error : error {
    using error::error;
};

/* The C++ exceptions in flight, newest first. Generated code can copy or forge an exception, so it is
 * given a ticket rather than a pointer. */
class SJLJ_SHARED in_flight {
    struct parked {
        uintptr_t ticket;
        std::exception_ptr exception;
        parked *older;
    };
    struct list {
        std::atomic<bool> is_locked; /* Not every standard library has std::mutex. */
        uintptr_t tickets;
        parked *newest;
    };
    list &all;

    static list &shared() {
        static list zeroed;
        return zeroed;
    }

    in_flight() noexcept : all(shared()) {
        while (all.is_locked.exchange(true, std::memory_order_acquire)) {}
    }
    in_flight(const in_flight &) = delete;
    ~in_flight() { all.is_locked.store(false, std::memory_order_release); }

    uintptr_t add(parked *node) noexcept {
        node->older = all.newest;
        all.newest = node;
        /* Where libraries do have a list each, each counts from a place of its own. */
        uintptr_t first = (reinterpret_cast<uintptr_t>(&all) >> 12 & 0xffff) << 6;
        return node->ticket = first + ++all.tickets;
    }

    parked *remove(uintptr_t ticket) noexcept {
        parked **link = &all.newest;
        while (*link && (*link)->ticket != ticket) link = &(*link)->older;
        parked *found = *link;
        if (found) *link = found->older;
        return found;
    }

public:
    /* The allocator runs outside the lock. Without memory the ticket is 0, for a std::bad_alloc. */
    static uintptr_t park(const std::exception_ptr &exception) noexcept {
        sjlj_set_cxx_release_([](uintptr_t ticket) { take(ticket); });
        parked *node = new (std::nothrow) parked{0, exception, nullptr};
        return node ? in_flight().add(node) : 0;
    }

    static std::exception_ptr take(uintptr_t ticket) noexcept {
        if (ticket == 0) return std::make_exception_ptr(std::bad_alloc());
        parked *found = in_flight().remove(ticket);
        if (!found) return nullptr;
        std::exception_ptr exception = found->exception;
        delete found;
        return exception;
    }
};

/* What a call returned. It has no destructor, so a jump may skip it. */
template <class T> class result {
    struct box {
        T value;
    };
    alignas(box) unsigned char bytes[sizeof(box)];
    box *full;

public:
    template <class F> void fill(F &body) { full = ::new (static_cast<void *>(bytes)) box{body()}; }
    T take() {
        struct emptied {
            box *it;
            ~emptied() { it->~box(); }
        } afterwards = {full};
        return static_cast<T &&>(afterwards.it->value);
    }
};

template <> class result<void> {
public:
    template <class F> void fill(F &body) { body(); }
    void take() {}
};

/* The exception being handled. The unwinding that ends a thread has no such pointer, and goes on. */
inline std::exception_ptr current() {
    std::exception_ptr exception = std::current_exception();
    if (!exception) throw;
    return exception;
}

/* Each is a template, so that a program refers only to the entries that it uses. */
template <class = void> struct current_chain {
    int attempt(void (*body)(void *), void *argument, sjlj_exception *caught) const {
        return sjlj_try(body, argument, caught);
    }
    SJLJ_NORETURN void raise(const sjlj_exception &e, bool again) const {
        if (again) sjlj_rethrow(e.tag, e.payload[0], e.payload[1]);
        sjlj_throw(e.tag, e.payload[0], e.payload[1]);
    }
};

template <class = void> struct given_chain {
    sjlj_chain *chain;
    int attempt(void (*body)(void *), void *argument, sjlj_exception *caught) const {
        return sjlj_try_on(chain, body, argument, caught);
    }
    SJLJ_NORETURN void raise(const sjlj_exception &e, bool again) const {
        if (again) sjlj_rethrow_on(chain, e.tag, e.payload[0], e.payload[1]);
        sjlj_throw_on(chain, e.tag, e.payload[0], e.payload[1]);
    }
};

} // namespace detail

/* Takes back the C++ exception that `exception` carries. Null if it carries none, or no longer does. */
inline std::exception_ptr take(const sjlj_exception &exception) noexcept {
    if (exception.tag != SJLJ_FOREIGN_TAG || exception.payload[1] != SJLJ_CXX_MARK) return nullptr;
    return detail::in_flight::take(exception.payload[0]);
}

namespace detail {

inline void continue_in_cxx(const sjlj_exception &caught) {
    if (std::exception_ptr carried = sjlj::take(caught)) std::rethrow_exception(carried);
    throw caught_error(caught);
}

inline void report_skipped_body(const sjlj_exception &) {
    std::fputs("cranelift-sjlj: an exception has left the body of sjlj::throwing, and skipped its "
               "destructors; call generated code inside sjlj::catching\n",
               stderr);
    std::abort();
}

/* `on_throw` does not return. */
template <class Chain, class F>
auto catching(Chain chain, F &body, void (*on_throw)(const sjlj_exception &) = continue_in_cxx)
    -> decltype(body()) {
    struct call {
        F *body;
        result<decltype((*body)())> returned;
        std::exception_ptr thrown;

        static void run(void *argument) {
            call *self = static_cast<call *>(argument);
            try {
                self->returned.fill(*self->body);
            } catch (...) {
                self->thrown = current();
            }
        }
    } state;
    state.body = &body;
    sjlj_exception caught;
    if (chain.attempt(call::run, &state, &caught)) on_throw(caught);
    if (state.thrown) std::rethrow_exception(state.thrown);
    return state.returned.take();
}

template <class Chain, class F> auto throwing(Chain chain, F &body) -> decltype(body()) {
    static_assert(std::is_trivially_destructible<F>::value || std::is_function<F>::value,
                  "a throw would skip the destructor of this closure: capture by reference");
    sjlj_exception thrown;
    bool again = false;
    try {
#ifdef NDEBUG
        return body();
#else
        return detail::catching(chain, body, report_skipped_body);
#endif
    } catch (const caught_error &passing) {
        thrown = passing.value;
        again = true;
    } catch (const error &own) {
        thrown = own.value;
    } catch (...) {
        std::exception_ptr exception = current();
        thrown = {SJLJ_FOREIGN_TAG, {in_flight::park(exception), SJLJ_CXX_MARK}};
    }
    chain.raise(thrown, again);
}

} // namespace detail

/* Runs `body`, which calls generated code and owns nothing with a destructor while it does. An exception
 * from that code continues as the C++ exception that it carries, or else as a sjlj::error. */
template <class F> auto catching(F &&body) -> decltype(body()) {
    return detail::catching(detail::current_chain<>(), body);
}

/* Runs the `body` of a helper, and throws into generated code once `body` has been unwound. The helper
 * itself must own nothing with a destructor, and `body` calls generated code only inside `catching`.
 * Without NDEBUG that is checked. */
template <class F> auto throwing(F &&body) -> decltype(body()) {
    return detail::throwing(detail::current_chain<>(), body);
}

/* The same, for a chain kept in a vmctx or behind the pinned register. */
template <class F> auto catching(sjlj_chain *chain, F &&body) -> decltype(body()) {
    return detail::catching(detail::given_chain<>{chain}, body);
}

template <class F> auto throwing(sjlj_chain *chain, F &&body) -> decltype(body()) {
    return detail::throwing(detail::given_chain<>{chain}, body);
}

} // namespace sjlj
}
#endif
#endif

#endif
