/* A helper that prints its backtrace as the guide does. */

#include <sjlj.h>
#include <stdio.h>

int generated(const char *text);

int parse(const char *text) {
#include "snippet.h"
    return *text;
}

int main(void) { return generated("x") != 'x'; }
