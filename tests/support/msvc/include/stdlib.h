/* What the tests use of the Universal C Runtime's header. */

#pragma once
#include <stddef.h>

_Noreturn void abort(void);
_Noreturn void exit(int status);
