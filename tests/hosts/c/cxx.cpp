// The guide's border, crossed by a result, a C++ exception and one of the language's.

#include <cstdio>
#include <sjlj.h>
#include <stdexcept>
#include <string>

extern "C" int generated(const char *text);

#include "snippet.h"

int main() { std::printf("%d %d %d\n", run("42"), run("no number"), run("0")); }
