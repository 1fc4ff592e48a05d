/* A shared library that carries the runtime. -DNAME gives its one symbol. */

#include "library.h"

const struct library NAME = {throw_from_clif, catch_one, catch_all, sjlj_try, with_cleanup,
                             sjlj_set_throw_hook, sjlj_set_first_throw_hook};
