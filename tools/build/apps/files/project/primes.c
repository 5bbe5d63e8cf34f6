#include "sums.h"

void fill_with_primes(uint32_t *numbers, size_t count) {
    size_t found = 0;
    for (uint32_t candidate = 2; found < count; candidate++) {
        size_t at = 0;
        while (at < found && candidate % numbers[at] != 0)
            at++;
        if (at == found)
            numbers[found++] = candidate;
    }
}
