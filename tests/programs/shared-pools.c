/* Workers that share a pool of memory, as a database's do, and on Pagoda its page tables too. */
#include "check.h"
#include <sys/shm.h>
#include <sys/stat.h>

#define POOL (16 * MIB)
enum { WORKERS = 4 };

static long table_kib(void) {
    char text[4096] = "";
    int file = open("/proc/meminfo", O_RDONLY);
    CHECK(read(file, text, sizeof text - 1) > 0 && !close(file));
    return atol(strstr(text, "PageTables:") + strlen("PageTables:"));
}

static void write_own_byte(char *pool, int worker) {
    for (long at = 0; at < POOL; at += 8 * PAGE) pool[at + worker] = 1 + worker;
}

/* Each worker gets the pool from `attach`, and writes all over it. Their tables must not grow. */
static void check_workers(char *(*attach)(void)) {
    int start[2], done[2], end[2];
    char byte;
    CHECK(!pipe(start) && !pipe(done) && !pipe(end));
    for (int worker = 0; worker < WORKERS; worker++) {
        CHILD(char *pool = attach(); CHECK(write(done[1], "", 1) == 1 && read(start[0], &byte, 1) == 1);
              write_own_byte(pool, worker); CHECK(write(done[1], "", 1) == 1 && read(end[0], &byte, 1) == 1));
        CHECK(read(done[0], &byte, 1) == 1);
    }
    long before = table_kib();
    CHECK(write(start[1], "....", WORKERS) == WORKERS);
    for (int worker = 0; worker < WORKERS; worker++) CHECK(read(done[0], &byte, 1) == 1);
    long one_set = POOL / (2 * MIB) * 4, growth = table_kib() - before;
    CHECK(!is_pagoda() || growth < 2 * one_set);
    char *pool = attach();
    for (long at = 0; at < POOL; at += 8 * PAGE) CHECK(!memcmp(pool + at, "\1\2\3\4", WORKERS));
    CHECK(write(end[1], "....", WORKERS) == WORKERS);
    for (int worker = 0; worker < WORKERS; worker++) EXITS(0, -1);
}

static char *inherited;
static int handle;
static char *inherit(void) { return inherited; }
static char *attach_segment(void) { return shmat(handle, 0, 0); }
static char *map_file(void) { return mmap(0, POOL, RW, MAP_SHARED, handle, 0); }

static void an_inherited_pool_has_one_set_of_tables(void) {
    inherited = map(POOL / PAGE, MAP_SHARED | MAP_ANONYMOUS);
    check_workers(inherit);
}

static void so_has_a_segment_that_each_worker_attaches(void) {
    handle = shmget(IPC_PRIVATE, POOL, 0600);
    check_workers(attach_segment);
    CHECK(!shmctl(handle, IPC_RMID, 0));
}

static void open_file(void) {
    char path[] = "/tmp/poolXXXXXX";
    handle = mkstemp(path);
    CHECK(!unlink(path) && !ftruncate(handle, POOL));
}

static void so_has_a_file(void) {
    open_file();
    check_workers(map_file);
}

static void what_one_worker_changes_the_others_keep(void) {
    char *pool = map(POOL / PAGE, MAP_SHARED | MAP_ANONYMOUS), *page = pool + 5 * MIB;
    *page = 1;
    EXITS(0, CHILD(CHECK(!mprotect(pool, POOL, PROT_READ) && WRITING(page) == SIGSEGV && *page == 1)));
    EXITS(0, CHILD(CHECK(!munmap(page, PAGE) && READING(page) == SIGSEGV); page[PAGE] = 2));
    EXITS(0, CHILD(CHECK(mmap(page, PAGE, RW, ANON | MAP_FIXED, -1, 0) == page && !*page); *page = 3));
    CHECK(*page == 1 && page[PAGE] == 2 && WRITING(page) == 0);
}

static void a_reader_gains_no_right_from_a_writers_table(void) {
    open_file();
    char *pool = map_file(), *page = pool + 5 * MIB;
    *page = 1;
    EXITS(0, CHILD(CHECK(mmap(pool, POOL, PROT_READ, MAP_SHARED | MAP_FIXED, handle, 0) == pool);
                   CHECK(*page == 1 && WRITING(page) == SIGSEGV)));
}

static void cutting_the_file_reaches_every_worker(void) {
    open_file();
    char *page = map_file() + 5 * MIB;
    *page = 1;
    EXITS(0, CHILD(*page = 2; CHECK(!ftruncate(handle, MIB) && READING(page) == SIGBUS)));
    CHECK(READING(page) == SIGBUS);
}

/* Sets the file's time far back, and says whether the statements move it. */
#define MOVES_TIME(...) ({ \
    struct stat status_; \
    CHECK(!futimens(handle, (struct timespec[2]){{1, 0}, {1, 0}})); \
    __VA_ARGS__; \
    CHECK(!fstat(handle, &status_)); \
    status_.st_mtime != 1; \
})

/* Linux's tmpfs keeps no such promise. */
static void stores_move_the_files_time_under_a_shared_table(void) {
    NEEDS(is_pagoda());
    open_file();
    char *pool = map_file();
    CHECK(MOVES_TIME(*pool = 1));
    CHECK(!MOVES_TIME(EXITS(0, CHILD(CHECK(*pool == 1)))));
    CHECK(MOVES_TIME(EXITS(0, CHILD(*pool = 2))));
    pid_t sharer = CHILD(pause());
    *pool = 3;
    CHECK(MOVES_TIME(*pool = 4; CHECK(!msync(pool, POOL, MS_SYNC))));
    end_child(sharer);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        CASE(an_inherited_pool_has_one_set_of_tables), CASE(so_has_a_segment_that_each_worker_attaches),
        CASE(so_has_a_file), CASE(what_one_worker_changes_the_others_keep),
        CASE(a_reader_gains_no_right_from_a_writers_table), CASE(cutting_the_file_reaches_every_worker),
        CASE(stores_move_the_files_time_under_a_shared_table),
    };
    return RUN(cases, argc, argv);
}
