#include <stdlib.h>

#include "sums.h"

static uint32_t key(const void *number) {
    uint32_t value = *(const uint32_t *)number;
    return value % 100 * 1000 + value / 100;
}

static int compare(const void *one, const void *other) {
    return (key(one) > key(other)) - (key(one) < key(other));
}

void sort_by_last_digits(uint32_t *numbers, size_t count) {
    qsort(numbers, count, sizeof *numbers, compare);
}
