/* A library that has set a hook and put the old one back is closed, and the other goes on throwing. */

#include "library.h"

#include <dlfcn.h>

static void notes_first(const sjlj_exception *exception) { note((char)('0' + exception->tag)); }

static void throws(void *library) { ((const struct library *)library)->throw_from_clif(1, 2, 3); }

int main(void) {
    void *stays = dlopen("./libfirst.so", RTLD_NOW), *goes = dlopen("./libsecond.so", RTLD_NOW);
    CHECK(stays && goes);
    struct library *first = dlsym(stays, "first"), *second = dlsym(goes, "second");
    first->set_first_throw_hook(notes_first);
    CHECK(second->set_first_throw_hook(second->set_first_throw_hook(NULL)) == NULL);
    CHECK(dlclose(goes) == 0 && !dlopen("./libsecond.so", RTLD_NOW | RTLD_NOLOAD));

    sjlj_exception caught;
    CHECK(first->catch_one(throws, first, &caught) && is(caught, 1, 2, 3) && traced("1"));
    CHECK(first->set_throw_hook(NULL) == NULL);
    return 0;
}
