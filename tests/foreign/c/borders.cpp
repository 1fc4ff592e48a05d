// C++ exceptions and the language's own, converted by sjlj::throwing and sjlj::catching.

#include "check.h"

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

struct Notes {
    char event;
    ~Notes() { note(event); }
};

struct Counted : std::runtime_error {
    static int alive;
    explicit Counted(const char *text) : std::runtime_error(text) { alive++; }
    Counted(const Counted &other) : std::runtime_error(other) { alive++; }
    ~Counted() override { alive--; }
};
int Counted::alive;

static void notes_cleanup(void *) { note('c'); }

static void throws_cxx(void *) {
    sjlj::throwing([] {
        Notes local{'d'};
        throw Counted("from a helper");
    });
}

static void throws_own(void *) {
    sjlj::throwing([] {
        Notes local{'d'};
        throw sjlj::error({1, {2, 3}});
    });
}

static void under_cleanup(void *body) { with_cleanup((body_fn *)body, NULL, notes_cleanup, NULL); }

// A helper that goes back into generated code from a callback of the standard library.
static void sorts(void *body) {
    sjlj::throwing([&] {
        Notes local{'s'};
        std::vector<int> numbers{3, 1, 2};
        std::sort(numbers.begin(), numbers.end(), [&](int a, int b) {
            sjlj::catching([&] { under_cleanup(body); });
            return a < b;
        });
    });
}

template <class Thrown, class F> static Thrown thrown_by(F body) {
    try {
        sjlj::catching(body);
    } catch (const Thrown &thrown) {
        CHECK(chain_is_empty());
        return thrown;
    }
    CHECK(!"it returned");
    abort();
}

static void a_cxx_exception_crosses_generated_code() {
    auto nested = [] { with_cleanup(sorts, (void *)throws_cxx, notes_cleanup, NULL); };
    CHECK(thrown_by<Counted>(nested).what() == std::string("from a helper"));
    CHECK(traced("dcsc") && Counted::alive == 0);

    // No handler for a tag of the language takes it.
    sjlj_exception e;
    thrown_by<Counted>([&] { catch_one(throws_cxx, NULL, &e); });
    CHECK(traced("d"));

    CHECK(thrown_by<int>([] { throw 7; }) == 7);
}

static void the_languages_exception_crosses_cxx() {
    sjlj_exception e;
    CHECK(catch_one(sorts, (void *)throws_own, &e) && is(e, 1, 2, 3) && traced("dcs"));
    CHECK(is(thrown_by<sjlj::error>([] { throw_from_clif(4, 5, 6); }).value, 4, 5, 6));
}

static void a_handler_may_keep_one() {
    sjlj_exception first, second;
    CHECK(catch_all(throws_cxx, NULL, &first) && catch_all(throws_cxx, NULL, &second));
    CHECK(traced("dd") && Counted::alive == 2);
    CHECK(sjlj::take(first));
    CHECK(Counted::alive == 1 && !sjlj::take(first));

    auto again = [&] { throw_from_clif(second.tag, second.payload[0], second.payload[1]); };
    thrown_by<Counted>(again);
    // A copy of one that has ended is an ordinary exception.
    CHECK(thrown_by<sjlj::error>(again).value.tag == SJLJ_FOREIGN_TAG && Counted::alive == 0);
}

static void throws_own_tag(void *) { sjlj_throw(1, 0, 0); }

static void one_that_ends_is_released() {
    sjlj_exception caught;
    CHECK(catch_all(throws_cxx, NULL, &caught) && Counted::alive == 1);
    sjlj_release(caught.tag, caught.payload[0], caught.payload[1]);
    CHECK(traced("d") && Counted::alive == 0);

    thrown_by<sjlj::error>([] { with_cleanup(throws_cxx, NULL, throws_own_tag, NULL); });
    CHECK(traced("d") && Counted::alive == 0);
}

static int answer() { return 42; }

static void results_pass_through() {
    int number = 0;
    CHECK(&sjlj::catching([&]() -> int & { return number; }) == &number);
    CHECK(*sjlj::catching([] { return std::unique_ptr<int>(new int(5)); }) == 5);
    CHECK(sjlj::catching([] { return Counted("kept"); }).what()[0] == 'k');
    CHECK(Counted::alive == 0);
    CHECK(sjlj::catching(answer) == 42 && sjlj::throwing(answer) == 42);
}

static void a_chain_of_ones_own() {
    sjlj_chain chain = {0};
    try {
        sjlj::catching(&chain, [&] {
            CHECK(chain.head && chain_is_empty());
            sjlj::throwing(&chain, [] { throw 9; });
        });
    } catch (int thrown) {
        note((char)('0' + thrown));
    }
    CHECK(traced("9") && !chain.head);
}

static bool has_memory = true;

FRAME void *operator new(size_t size) {
    if (void *memory = has_memory ? malloc(size) : NULL) return memory;
    throw std::bad_alloc();
}
FRAME void operator delete(void *memory) noexcept { free(memory); }
FRAME void operator delete(void *memory, size_t) noexcept { free(memory); }

static void runs_out(void *) {
    sjlj::throwing([] {
        has_memory = false;
        throw std::bad_alloc();
    });
}

static void cleanups_run_without_memory() {
    thrown_by<std::bad_alloc>([] { under_cleanup((void *)runs_out); });
    has_memory = true;
    CHECK(traced("c"));
}

static void notes_first(const sjlj_exception *) { note('F'); }
static void notes_any(const sjlj_exception *) { note('T'); }

template <class F> static void passes_on(F thrower) {
    sjlj::throwing([&] { sjlj::catching(thrower); });
}

static void what_was_caught_is_rethrown() {
    sjlj_set_first_throw_hook(notes_first);
    sjlj_set_throw_hook(notes_any);
    thrown_by<sjlj::error>([] { passes_on([] { throw_from_clif(4, 5, 6); }); });
    CHECK(traced("FTT"));
    thrown_by<sjlj::error>([] { throws_own(NULL); });
    CHECK(traced("dFT"));

    sjlj_chain chain = {0};
    auto thrower = [&] { sjlj_throw_on(&chain, 4, 5, 6); };
    try {
        sjlj::catching(&chain, [&] { sjlj::throwing(&chain, [&] { sjlj::catching(&chain, thrower); }); });
    } catch (const sjlj::error &) {
    }
    CHECK(traced("FTT"));
    sjlj_set_first_throw_hook(NULL);
    sjlj_set_throw_hook(NULL);
}

int main(int count, char **) {
    // A helper that calls generated code without catching.
    if (count > 1) sjlj::catching([] { sjlj::throwing([] { throw_from_clif(1, 2, 3); }); });
    a_cxx_exception_crosses_generated_code();
    the_languages_exception_crosses_cxx();
    a_handler_may_keep_one();
    one_that_ends_is_released();
    results_pass_through();
    a_chain_of_ones_own();
    cleanups_run_without_memory();
    what_was_caught_is_rethrown();
#ifdef OWNING_CLOSURE
    std::string owned;
    sjlj::throwing([owned] {});
#endif
}
