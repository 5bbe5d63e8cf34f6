/* For AddressSanitizer. A thread makes the mistake that the argument names, or none. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *make_mistake(void *name) {
    char on_stack[8] = {0}, *volatile on_heap = calloc(8, 1), *volatile local = on_stack;
    long sum = on_heap[strcmp(name, "heap-buffer-overflow") ? 7 : 8];
    sum += local[strcmp(name, "stack-buffer-overflow") ? 7 : 8];
    free(on_heap);
    if (!strcmp(name, "heap-use-after-free")) sum += *on_heap;
    return (void *)sum;
}

int main(int argc, char **argv) {
    pthread_t thread;
    void *sum;
    if (argc != 2 || pthread_create(&thread, 0, make_mistake, argv[1]) || pthread_join(thread, &sum)) return 2;
    printf("%ld\n", (long)sum);
}
