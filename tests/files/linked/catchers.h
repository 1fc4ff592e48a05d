/* The functions of catchers.clif. */

#include <sjlj.h>
#include <stdio.h>
#include <stdlib.h>

typedef void body(uint64_t argument);
typedef uint64_t catcher(body *, uint64_t argument);

catcher catch_at_once, catch_unless_zero, catch_second_hand, catch_and_retry;
catcher catch_cleaned_up, catch_cleaned_up_unless_zero;
uint64_t clean_up(body *, uint64_t argument, uint64_t depth);

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))
