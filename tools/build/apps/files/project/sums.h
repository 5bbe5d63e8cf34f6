// A small project for `make` to build. Its program prints one number that depends on every file.
#include <stddef.h>
#include <stdint.h>

uint32_t hash(const uint32_t *numbers, size_t count);
void fill_with_primes(uint32_t *numbers, size_t count);
void sort_by_last_digits(uint32_t *numbers, size_t count);
