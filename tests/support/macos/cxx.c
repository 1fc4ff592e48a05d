/* Stands in for libc++abi, over the real unwinder. One exception is in flight at a time, and a handler
 * catches whatever comes. */

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unwind.h>

/* `typeid(int)`. */
const void *const _ZTIi[2] = {0};

static struct _Unwind_Exception header;
static max_align_t thrown;

void *__cxa_allocate_exception(size_t size) {
    if (size > sizeof thrown) abort();
    return &thrown;
}

void __cxa_throw(void *object, const void *type, void (*destructor)(void *)) {
    (void)object, (void)type, (void)destructor;
    _Unwind_RaiseException(&header);
    abort();
}

void *__cxa_begin_catch(struct _Unwind_Exception *exception) {
    if (exception != &header) abort();
    return &thrown;
}

void __cxa_end_catch(void) {}

static uintptr_t read_uleb128(const uint8_t **next) {
    uintptr_t value = 0;
    for (int shift = 0;; shift += 7) {
        value |= (uintptr_t)(**next & 0x7f) << shift;
        if (*(*next)++ < 0x80) return value;
    }
}

_Unwind_Reason_Code __gxx_personality_v0(int version, _Unwind_Action actions, uint64_t class,
                                         struct _Unwind_Exception *exception, struct _Unwind_Context *frame) {
    enum { OMITTED = 0xff, ULEB128 = 0x01 };
    (void)version, (void)class;
    const uint8_t *next = (const uint8_t *)_Unwind_GetLanguageSpecificData(frame);
    if (*next++ != OMITTED) abort();
    if (*next++ != OMITTED) read_uleb128(&next);
    if (*next++ != ULEB128) abort();
    uintptr_t size = read_uleb128(&next), function = _Unwind_GetRegionStart(frame);

    for (const uint8_t *end = next + size; next < end;) {
        uintptr_t start = read_uleb128(&next), length = read_uleb128(&next);
        uintptr_t pad = read_uleb128(&next), has_handler = read_uleb128(&next) != 0;
        if (_Unwind_GetIP(frame) - 1 - function - start >= length || !pad) continue;
        if (actions & _UA_SEARCH_PHASE) return has_handler ? _URC_HANDLER_FOUND : _URC_CONTINUE_UNWIND;
        _Unwind_SetGR(frame, __builtin_eh_return_data_regno(0), (uintptr_t)exception);
        _Unwind_SetGR(frame, __builtin_eh_return_data_regno(1), has_handler);
        _Unwind_SetIP(frame, function + pad);
        return _URC_INSTALL_CONTEXT;
    }
    return _URC_CONTINUE_UNWIND;
}
