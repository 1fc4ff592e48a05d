/* Stands in under musl for glibc's loader, which a library that was built for glibc names. It has
 * what that system's libgcc needs and musl lacks. */

#define _GNU_SOURCE
#include <link.h>
#include <pthread.h>
#include <stdint.h>

/* libgcc defines these only with an old version, which musl does not bind to. Nothing uses them. */
unsigned __cpu_model[4];
int __cpu_indicator_init(void) { return 0; }

/* What glibc's `pthread_atfork` calls. */
int __register_atfork(void before(void), void in_parent(void), void in_child(void), void *library) {
    (void)library;
    return pthread_atfork(before, in_parent, in_child);
}

/* The start of glibc's `struct dl_find_object`. */
typedef struct found {
    unsigned long long flags;
    void *start, *end, *link_map, *eh_frame;
} found;

typedef struct query {
    uintptr_t address;
    found *result;
} query;

static int search(struct dl_phdr_info *image, size_t size, void *argument) {
    query *q = argument;
    int has_address = 0;
    (void)size;
    *q->result = (found){0};
    for (const ElfW(Phdr) *it = image->dlpi_phdr; it < image->dlpi_phdr + image->dlpi_phnum; it++) {
        uintptr_t start = image->dlpi_addr + it->p_vaddr;
        if (it->p_type == PT_LOAD && q->address - start < it->p_memsz) has_address = 1;
        if (it->p_type == PT_GNU_EH_FRAME) q->result->eh_frame = (void *)start;
    }
    return has_address;
}

/* Finds the unwind tables for an address. */
int _dl_find_object(void *address, found *result) {
    return dl_iterate_phdr(search, &(query){(uintptr_t)address, result}) ? 0 : -1;
}
