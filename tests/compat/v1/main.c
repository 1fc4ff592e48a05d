/* Nests a catch, a finally and a throw from library.clif, with each taken in turn from the
 * checked-in object (old_) and from the current compiler (new_). */

#include <assert.h>
#include <sjlj.h>
#include <stdio.h>

typedef uint64_t thrower(uint32_t tag);
typedef uint64_t catcher(thrower *, uint32_t tag);
typedef uint64_t finalizer(thrower *, uint32_t tag, uint32_t *seen);

thrower old_throw, new_throw;
catcher old_catch, new_catch;
finalizer old_finally, new_finally;
uint64_t old_local(uint64_t);

static thrower *chosen_throw;
static finalizer *chosen_finally;
static catcher *chosen_catch;
static uint32_t seen_by_finally, seen_by_hook;

static uint64_t middle(uint32_t tag) { return chosen_finally(chosen_throw, tag, &seen_by_finally); }
static void unmatched(void *unused) { (void)unused, chosen_catch(middle, 2); }
static void hook(const sjlj_exception *exception) { seen_by_hook = exception->tag; }

int main(void) {
    assert(old_catch(old_throw, 0) == 40);
    puts("no throw so far");
    fflush(stdout);
    assert(old_catch(old_throw, 1) == 42);

    for (int choice = 0; choice < 8; choice++) {
        chosen_throw = choice & 1 ? new_throw : old_throw;
        chosen_finally = choice & 2 ? new_finally : old_finally;
        chosen_catch = choice & 4 ? new_catch : old_catch;
        assert(chosen_catch(middle, 1) == 42 && seen_by_finally == 1);

        sjlj_exception caught;
        assert(sjlj_try(unmatched, NULL, &caught) == 1 && seen_by_finally == 2);
        assert(caught.tag == 2 && caught.payload[0] == 40 && caught.payload[1] == 2);
    }

    assert(old_local(3) == 3);
    sjlj_set_throw_hook(hook);
    assert(old_local(4) == 4 && seen_by_hook == 5);
    assert(old_catch(old_throw, 1) == 42 && seen_by_hook == 1);
}
