/* An exception passes a frame that has no handler for it, and nothing is above that frame. */

#include "catchers.h"

static void throw_tag(uint64_t tag) { sjlj_throw(tag, 0, 0); }

int main(void) { catch_at_once(throw_tag, 4000000000); }
