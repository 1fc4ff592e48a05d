// C++ frames from clang -fsjlj-exceptions. An argument selects one of the things that end the program.

#include "stack.h"

#include <exception>

struct Noted {
    char event;
    ~Noted() { note(event); }
};

static void destructors(void *frames) {
    Noted first{'A'}, second{'B'};
    descend(frames);
}

static void typed_catch(void *frames) try { destructors(frames); } catch (int) {
    note('?');
} catch (const std::exception &) {
    note('?');
}

static void catch_everything(void *frames) {
    Noted outer{'C'};
    try {
        typed_catch(frames);
    } catch (...) {
        note('.');
    }
}

static void translate(void *frames) try { descend(frames); } catch (...) {
    throw_two();
}

static void rethrow(void *frames) try { descend(frames); } catch (...) {
    throw;
}

static void forbid(void *frames) noexcept { descend(frames); }

// Its destructor is part of its owner's frame, so other exceptions land there while the first waits.
template <int depth> struct Catching {
    __attribute__((always_inline)) ~Catching() {
        try {
            [[maybe_unused]] Catching<depth - 1> inner;
            bottom = throw_two;
            descend((void *)"c");
        } catch (...) {
            note('0' + depth);
        }
    }
};

template <> struct Catching<0> {};

template <int depth> static void catching_destructor(void *frames) {
    Noted last{'A'};
    Catching<depth> catching;
    descend(frames);
}

static void throw_stale() { sjlj_throw(SJLJ_FOREIGN_TAG, (uintptr_t)foreign, SJLJ_FOREIGN_MARK); }

static void throw_in_cxx() { throw 1; }

int main(int argc, char **argv) {
    if (argc > 1) {
        extra_frame = strcmp(argv[1], "rethrow") == 0 ? rethrow : strcmp(argv[1], "noexcept") == 0 ? forbid : catch_everything;
        gives("ax", strcmp(argv[1], "throw") == 0 ? throw_in_cxx : throw_one, "");
        return 1;
    }
    extra_frame = typed_catch;
    CHECK(gives("1xkxc", throw_one, "cBAkBA1") && is(caught, 1, 11, UINTPTR_MAX));
    CHECK(gives("tKx", throw_two, "BAKt") && is(caught, 2, 21, 22));

    extra_frame = catch_everything;
    CHECK(gives("akxkc", throw_two, "ckBA.Ck"));
    CHECK(gives("xk", raise_foreign, "kBA.dC"));
    // That deleted it, and the words that the cleanup saw cannot delete it again.
    CHECK(gives("xk", throw_stale, "kBA.C"));

    extra_frame = catching_destructor<1>;
    CHECK(gives("1x", throw_one, "c1A1") && is(caught, 1, 11, UINTPTR_MAX));
    CHECK(gives("txk", throw_one, "kc1At") && is(caught, 1, 11, UINTPTR_MAX));
    CHECK(gives("ax", raise_foreign, "c1Aa") && caught.payload[0] == (uintptr_t)foreign);
    sjlj_unwind_delete_exception(foreign);
    CHECK(traced("d"));
    extra_frame = catching_destructor<2>;
    CHECK(gives("1xx", throw_one, "cc12Acc12A1") && is(caught, 1, 11, UINTPTR_MAX));

    extra_frame = translate;
    CHECK(gives("a1xk", throw_one, "ka") && is(caught, 2, 21, 22));
    CHECK(gives("axk", raise_foreign, "kda") && is(caught, 2, 21, 22));
}
