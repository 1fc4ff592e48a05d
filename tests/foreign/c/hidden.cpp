// A C++ exception goes from a helper in a library to its host, though both hide their symbols.

#include "check.h"

extern "C" __attribute__((visibility("default"))) void helper(int number);

#ifdef LIBRARY

void helper(int number) {
    sjlj::throwing([&] { throw number; });
}

#else

int main() {
    // The host has an exception of its own in flight, which must not be taken for the library's.
    sjlj_exception kept;
    CHECK(sjlj_try([](void *) { sjlj::throwing([] { throw 1; }); }, NULL, &kept));
    try {
        sjlj::catching([] { helper(2); });
    } catch (int number) {
        note((char)('0' + number));
    } catch (const sjlj::error &) {
        note('e');
    }
    CHECK(traced(EXPECTED) && sjlj::take(kept));
}

#endif
