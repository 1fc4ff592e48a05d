/* The one function of bcryptprimitives.dll that Rust's `std` uses. */

#include <stddef.h>

/* Known as `RtlGenRandom`. */
unsigned char SystemFunction036(void *bytes, unsigned length);

__declspec(dllexport) int ProcessPrng(void *bytes, size_t length) {
    return SystemFunction036(bytes, (unsigned)length);
}
