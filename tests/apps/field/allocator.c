/* Threads allocate, check and free each other's blocks, across a fork. Then it prints which library
 * malloc came from. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SLOTS = 256, THREADS = 4, ROUNDS = 2000 };

struct block { size_t len; unsigned char bytes[]; };
static _Atomic(struct block *) slots[SLOTS];

static void check_and_free(struct block *block) {
    if (!block) return;
    for (size_t at = 0; at < block->len; at += 61) assert(block->bytes[at] == block->len % 251);
    free(block);
}

static void *churn(void *first_seed) {
    unsigned seed = (size_t)first_seed;
    for (int round = 0; round < ROUNDS; round++) {
        size_t len = 1 + rand_r(&seed) % (round % 200 ? 3000 : 3 << 20);
        struct block *block = calloc(1, sizeof *block + len);
        assert(block && !block->bytes[0] && !block->bytes[len / 2] && !block->bytes[len - 1]);
        memset(block->bytes, (block->len = len) % 251, len);
        check_and_free(atomic_exchange(&slots[rand_r(&seed) % SLOTS], block));
    }
    return 0;
}

int main(void) {
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) assert(!pthread_create(threads + i, 0, churn, (void *)i));
    for (size_t i = 0; i < THREADS; i++) assert(!pthread_join(threads[i], 0));
    pid_t child = fork();
    churn((void *)(size_t)child);
    for (int i = 0; i < SLOTS; i++) check_and_free(slots[i]);
    if (!child) return 0;
    int status;
    Dl_info origin;
    assert(waitpid(child, &status, 0) == child && !status && dladdr(dlsym(RTLD_DEFAULT, "malloc"), &origin));
    puts(strrchr(origin.dli_fname, '/') + 1);
}
