/* What the tests use of the Universal C Runtime's header. */

#pragma once

void _assert(const char *text, const char *file, unsigned line);
#define assert(condition) ((condition) ? (void)0 : _assert(#condition, __FILE__, __LINE__))
