#include "sums.h"

uint32_t hash(const uint32_t *numbers, size_t count) {
    uint32_t sum = 0;
    for (size_t at = 0; at < count; at++)
        sum = sum * 31 + numbers[at];
    return sum;
}
