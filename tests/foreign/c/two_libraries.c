/* Two libraries throw through one another. They are linked or, with -DDLOPEN, opened privately. */

#include "library.h"

#include <dlfcn.h>

static const struct library *outer, *inner;

static void thrower(void *tag) { outer->throw_from_clif(*(uint32_t *)tag, 5, 6); }
static void clean(void *unused) { (void)unused, note('c'); }

static void in_inner(void *tag) {
    sjlj_exception e;
    if (inner->catch_one(thrower, tag, &e)) note(is(e, 1, 5, 6) ? '1' : '?');
}

static void in_outer(void *tag) { outer->with_cleanup(in_inner, tag, clean, NULL); }
static void in_inner_again(void *tag) { inner->with_cleanup(in_outer, tag, clean, NULL); }
static void on_throw(const sjlj_exception *e) { (void)e, note('t'); }

static void cross(const struct library *first, const struct library *second) {
    outer = first, inner = second;
    uint32_t one = 1, two = 2;
    sjlj_exception e;
    CHECK(outer->catch_all(in_inner_again, &one, &e) == 0 && traced("1cc"));
    CHECK(outer->catch_all(in_inner_again, &two, &e) == 1 && is(e, 2, 5, 6) && traced("cc"));

    CHECK(inner->set_throw_hook(on_throw) == NULL);
    CHECK(inner->sjlj_try(in_inner_again, &two, &e) == 1 && is(e, 2, 5, 6) && traced("tctct"));
    CHECK(outer->set_throw_hook(NULL) == on_throw);

    /* Neither takes the other's stand-in for a throw hook. */
    CHECK(inner->set_first_throw_hook(on_throw) == NULL && outer->set_throw_hook(NULL) == NULL);
    CHECK(inner->sjlj_try(in_inner, &two, &e) == 1 && traced("t"));
    CHECK(outer->set_first_throw_hook(NULL) == on_throw && inner->set_throw_hook(NULL) == NULL);
    CHECK(inner->sjlj_try(in_inner, &two, &e) == 1 && traced(""));
}

#ifdef DLOPEN
static const struct library *load(const char *path, const char *name) {
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    CHECK(handle != NULL || !fputs(dlerror(), stderr));
    return dlsym(handle, name);
}
#else
extern const struct library first, second;
#endif

int main(void) {
#ifdef DLOPEN
    const struct library *a = load("./libfirst.so", "first");
#ifdef LATE
    /* The first library's thread-local storage is in use before the second arrives. */
    cross(a, a);
#endif
    const struct library *b = load("./libsecond.so", "second");
#else
    const struct library *a = &first, *b = &second;
#endif
    CHECK(a->catch_one != b->catch_one);
    cross(a, b);
    cross(b, a);
}
