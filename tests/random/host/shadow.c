/* The shadow stack of `shadow.rs`, for executables. */

#include <stdint.h>
#include <stdlib.h>

#include "sjlj.h"

enum { CAPACITY = 4096 };

static struct {
    uintptr_t address;
    uint64_t id;
} stack[CAPACITY];
static size_t depth;

void shadow_push(uintptr_t address, uint64_t id) {
    if (depth == CAPACITY) exit(2);
    stack[depth].address = address;
    stack[depth++].id = id;
}

void shadow_pop(void) {
    if (depth == 0) exit(2);
    depth--;
}

uint64_t shadow_hash(void) {
    uint64_t hash = 0;
    for (size_t i = 0; i < depth; i++) hash = hash * 31 + stack[i].id;
    return hash;
}

static void trim(const sjlj_exception *exception, const void *frame) {
    (void)exception;
    while (depth > 0 && stack[depth - 1].address < (uintptr_t)frame) depth--;
}

__attribute__((constructor)) static void install(void) {
    sjlj_set_jump_hook(trim);
}
