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

    extra_frame = translate;
    CHECK(gives("a1xk", throw_one, "ka") && is(caught, 2, 21, 22));
    CHECK(gives("axk", raise_foreign, "kda") && is(caught, 2, 21, 22));
}
