#include <inttypes.h>
#include <stdio.h>

#include "sums.h"

int main(void) {
    enum { COUNT = 1000 };
    static uint32_t numbers[COUNT];
    fill_with_primes(numbers, COUNT);
    sort_by_last_digits(numbers, COUNT);
    printf("%" PRIu32 "\n", hash(numbers, COUNT));
}
