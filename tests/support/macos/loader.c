/* Runs a Mach-O executable on Linux: `loader PROGRAM ARGUMENT...`.
 *
 * It maps the segments at an address other than the linked one, rebases and binds them, runs the
 * initialisers and calls `main`. It knows only what linkers write for macOS 11, and trusts the file. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "loader.h"

struct header {
    uint32_t magic, cpu, cpu_subtype, file_type, command_count, commands_size, flags, reserved;
};

struct command {
    uint32_t kind, size;
};

struct section {
    char name[16], segment[16];
    uint64_t address, size;
    uint32_t offset, alignment, relocations, relocation_count, flags, reserved[3];
};

struct segment {
    struct command command;
    char name[16];
    uint64_t address, size, offset, file_size;
    uint32_t most_protection, protection, section_count, flags;
    struct section sections[];
};

struct fixups {
    struct command command;
    struct stream { uint32_t offset, size; } rebase, bind, weak_bind, lazy_bind;
};

struct entry_point {
    struct command command;
    uint64_t offset;
};

#define MAGIC 0xfeedfacf
#define SEGMENT 0x19
#define FIXUPS 0x80000022
#define ENTRY_POINT 0x80000028
#define CHAINED_FIXUPS 0x80000034
#ifdef __x86_64__
#define CPU 0x01000007
#else
#define CPU 0x0100000c
#endif

enum { INITIALISERS = 0x09, THREAD_DATA = 0x11, THREAD_ZEROS = 0x12, INITIALISER_OFFSETS = 0x16 };
enum { MOST_SEGMENTS = 16, POINTER = 8 };

struct image image;

static const uint8_t *file;
static const struct segment *segments[MOST_SEGMENTS];
static size_t segment_count;
/* What is added to each address that the linker chose. */
static uintptr_t slide;

void refuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("loader: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    _exit(125);
}

static char *mapped(uint64_t address) { return (char *)(address + slide); }

static uint64_t read_leb128(const uint8_t **next, int is_signed) {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
        uint8_t byte = *(*next)++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte & 0x80) continue;
        return is_signed && byte & 0x40 && shift < 57 ? value | ~0ull << (shift + 7) : value;
    }
}

/* The first segment is the empty one that covers null pointers. */
static void map_segments(void) {
    const struct segment *first = segments[1], *last = segments[segment_count - 1];
    size_t size = last->address + last->size - first->address;
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED) refuse("no memory");
    slide = (uintptr_t)base - first->address;
    for (size_t i = 1; i < segment_count; i++)
        memcpy(mapped(segments[i]->address), file + segments[i]->offset, segments[i]->file_size);
    image.text = (struct span){base, first->size};
    __builtin___clear_cache(base, (char *)base + first->size);
}

/* Both systems number the protections alike. */
static void protect_segments(void) {
    for (size_t i = 1; i < segment_count; i++)
        if (mprotect(mapped(segments[i]->address), segments[i]->size, segments[i]->protection))
            refuse("cannot protect %.16s", segments[i]->name);
}

/* dyld fixes up nothing in a segment that is not writable. */
static char *fixup_base(unsigned segment) {
    if (!(segments[segment]->protection & PROT_WRITE)) refuse("a fixup in %.16s", segments[segment]->name);
    return mapped(segments[segment]->address);
}

/* In this stream and the next kind, a byte is an operation and a small operand. */
static void rebase(struct stream stream) {
    char *place = NULL;
    for (const uint8_t *next = file + stream.offset, *end = next + stream.size; next < end;) {
        unsigned operation = *next >> 4, small = *next++ & 15;
        uint64_t count = 0, gap = 0;
        switch (operation) {
        case 0: return;
        case 1: if (small != 1) refuse("a rebase that is not of a pointer"); break;
        case 2: place = fixup_base(small) + read_leb128(&next, 0); break;
        case 3: place += read_leb128(&next, 0); break;
        case 4: place += small * POINTER; break;
        case 5: count = small; break;
        case 6: count = read_leb128(&next, 0); break;
        case 7: count = 1, gap = read_leb128(&next, 0); break;
        case 8: count = read_leb128(&next, 0), gap = read_leb128(&next, 0); break;
        default: refuse("rebase operation %u", operation);
        }
        for (; count > 0; count--, place += POINTER + gap) *(uintptr_t *)place += slide;
    }
}

static char unbound[1 << 14];

static void call_of_unbound(void) { refuse("the program called one of these, which have no stand-in:%s", unbound); }

/* Rust's standard library imports much that it never calls here. The runtime is never an import. */
static uintptr_t import(const char *symbol, int is_weak) {
    const char *name = symbol + (*symbol == '_');
    void *address = system_symbol(name);
    if (address || is_weak) return (uintptr_t)address;
    if (strncmp(name, "sjlj_", 5) == 0) refuse("%s is not defined", name);
    size_t used = strlen(unbound);
    snprintf(unbound + used, sizeof unbound - used, " %s", name);
    return (uintptr_t)call_of_unbound;
}

static void bind(struct stream stream) {
    char *place = NULL;
    uintptr_t target = 0, addend = 0;
    for (const uint8_t *next = file + stream.offset, *end = next + stream.size; next < end;) {
        unsigned operation = *next >> 4, small = *next++ & 15;
        uint64_t count = 0, gap = 0;
        switch (operation) {
        /* The end of a lazy entry, and the choice of a library, of which there is only one. */
        case 0: case 1: case 3: break;
        case 2: read_leb128(&next, 0); break;
        case 4: target = import((const char *)next, small & 1), next += strlen((const char *)next) + 1; break;
        case 5: if (small != 1) refuse("a binding that is not of a pointer"); break;
        case 6: addend = read_leb128(&next, 1); break;
        case 7: place = fixup_base(small) + read_leb128(&next, 0); break;
        case 8: place += read_leb128(&next, 0); break;
        case 9: count = 1; break;
        case 10: count = 1, gap = read_leb128(&next, 0); break;
        case 11: count = 1, gap = small * POINTER; break;
        case 12: count = read_leb128(&next, 0), gap = read_leb128(&next, 0); break;
        default: refuse("bind operation %u", operation);
        }
        for (; count > 0; count--, place += POINTER + gap) *(uintptr_t *)place = target + addend;
    }
}

static void each_section(void visit(const struct section *, struct span)) {
    for (size_t i = 1; i < segment_count; i++)
        for (size_t j = 0; j < segments[i]->section_count; j++) {
            const struct section *section = &segments[i]->sections[j];
            visit(section, (struct span){mapped(section->address), section->size});
        }
}

static void note_section(const struct section *section, struct span span) {
    uint8_t type = section->flags;
    if (strncmp(section->name, "__eh_frame", 16) == 0) image.eh_frame = span;
    if (strncmp(section->name, "__unwind_info", 16) == 0) image.unwind_info = span;
    if (type == THREAD_DATA || type == THREAD_ZEROS) {
        struct span *template = &image.thread_template;
        if (!template->start) template->start = span.start;
        template->size = span.start + span.size - template->start;
    }
}

static void initialise(const struct section *section, struct span span) {
    uint8_t type = section->flags;
    if (type == INITIALISERS)
        for (size_t i = 0; i < span.size / POINTER; i++) call_outermost(0, NULL, NULL, ((void *const *)span.start)[i]);
    if (type == INITIALISER_OFFSETS)
        for (size_t i = 0; i < span.size / 4; i++)
            call_outermost(0, NULL, NULL, image.text.start + ((const uint32_t *)span.start)[i]);
}

int main(int argc, char **argv) {
    if (argc < 2) refuse("no program");
    struct stat status;
    int descriptor = open(argv[1], O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &status)) refuse("cannot open %s", argv[1]);
    file = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    const struct header *header = (const void *)file;
    if (file == MAP_FAILED || header->magic != MAGIC || header->cpu != CPU)
        refuse("%s is not Mach-O for this processor", argv[1]);

    const struct fixups *fixups = NULL;
    const struct entry_point *entry_point = NULL;
    const struct command *command = (const void *)(header + 1);
    for (uint32_t i = 0; i < header->command_count; i++) {
        switch (command->kind) {
        case SEGMENT:
            if (segment_count == MOST_SEGMENTS) refuse("too many segments");
            segments[segment_count++] = (const void *)command;
            break;
        case FIXUPS: fixups = (const void *)command; break;
        case ENTRY_POINT: entry_point = (const void *)command; break;
        case CHAINED_FIXUPS: refuse("chained fixups");
        }
        command = (const void *)((const char *)command + command->size);
    }
    if (!fixups || !entry_point) refuse("%s is not an executable", argv[1]);

    map_segments();
    each_section(note_section);
    /* With one image, each weak definition is the one that the rebase already points at. */
    rebase(fixups->rebase);
    bind(fixups->bind);
    bind(fixups->lazy_bind);
    protect_segments();
    each_section(initialise);
    return call_outermost(argc - 1, argv + 1, environ, image.text.start + entry_point->offset);
}
