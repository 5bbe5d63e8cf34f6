/* Huge pages, as a program and /proc see them. The machine must allow MADV_HUGEPAGE. */
#include "check.h"
#include <sys/prctl.h>

#define HUGE (2 * MIB)
#define ENABLED "/sys/kernel/mm/transparent_hugepage/enabled"

static char *contents(const char *path) {
    static char text[1 << 16];
    int file = open(path, O_RDONLY);
    long len = 0;
    for (long part; file >= 0 && (part = read(file, text + len, sizeof text - 1 - len)) > 0;) len += part;
    text[len] = 0;
    close(file);
    return text;
}

static long field(const char *path, const char *name) {
    char *line = strstr(contents(path), name);
    CHECK(line);
    return atol(line + strlen(name));
}

static long huge_pages(void) { return field("/proc/self/smaps_rollup", "AnonHugePages:") * 1024 / HUGE; }

/* Aligned memory that asks for huge pages, and has not been touched. */
static char *advised(int count) {
    NEEDS(strchr(contents(ENABLED), '[') && !strstr(contents(ENABLED), "[never]"));
    char *room = map((count + 1) * HUGE / PAGE, ANON), *memory = room + (-(uintptr_t)room & (HUGE - 1));
    CHECK(!madvise(room, (count + 1) * HUGE, MADV_NOHUGEPAGE) && !madvise(memory, count * HUGE, MADV_HUGEPAGE));
    return memory;
}

static void stamp(char *memory, long bytes, long seed) {
    for (long at = 0; at < bytes; at += PAGE) *(volatile long *)(memory + at) = seed + at;
}

static int is_stamped(char *memory, long from, long to, long seed) {
    while (from < to && *(volatile long *)(memory + from) == seed + from) from += PAGE;
    return from == to;
}

static char *stamped(int count) {
    char *memory = advised(count);
    stamp(memory, count * HUGE, 1);
    CHECK(huge_pages() == count);
    return memory;
}

static void one_write_maps_a_whole_zeroed_huge_page(void) {
    char *memory = advised(2);
    memory[HUGE + 5 * PAGE] = 1;
    CHECK(huge_pages() == 1 && field("/proc/meminfo", "AnonHugePages:") >= HUGE / 1024);
    for (long at = HUGE; at < 2 * HUGE; at += 64) CHECK(memory[at] == (at == HUGE + 5 * PAGE));
    CHECK(strstr(contents("/proc/self/smaps"), "THPeligible:           1"));
    CHECK(field("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", "") == HUGE);
}

static void a_program_can_refuse_them(void) {
    char *memory = advised(3);
    CHECK(!madvise(memory, HUGE, MADV_NOHUGEPAGE));
    memory[0] = 1;
    CHECK(!prctl(PR_SET_THP_DISABLE, 1L, 0L, 0L, 0L));
    EXITS(1, CHILD(_exit(prctl(PR_GET_THP_DISABLE, 0L, 0L, 0L, 0L))));
    memory[HUGE] = 1;
    CHECK(huge_pages() == 0 && !prctl(PR_SET_THP_DISABLE, 0L, 0L, 0L, 0L));
    memory[2 * HUGE] = 1;
    CHECK(huge_pages() == 1);
}

static void changing_a_part_keeps_the_rest(void) {
    char *memory = stamped(4), *elsewhere = map(1, ANON);
    CHECK(!munmap(memory + PAGE, PAGE) && READING(memory + PAGE) == SIGSEGV);
    CHECK(!mprotect(memory + HUGE + PAGE, PAGE, PROT_READ) && WRITING(memory + HUGE + PAGE + 8) == SIGSEGV);
    CHECK(!madvise(memory + 2 * HUGE + PAGE, PAGE, MADV_DONTNEED) && !*(long *)(memory + 2 * HUGE + PAGE));
    CHECK(mremap(memory + 3 * HUGE + PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) == elsewhere);
    CHECK(*(long *)elsewhere == 1 + 3 * HUGE + PAGE && huge_pages() == 0);
    for (volatile long at = 0; at < 4 * HUGE; at += HUGE) {
        CHECK(is_stamped(memory, at, at + PAGE, 1) && is_stamped(memory, at + 2 * PAGE, at + HUGE, 1));
        CHECK(WRITING(memory + at) == 0);
    }
}

static void protecting_or_moving_a_whole_one_keeps_it_huge(void) {
    char *memory = stamped(1), *target = advised(1);
    CHECK(!mprotect(memory, HUGE, PROT_READ) && WRITING(memory + 8) == SIGSEGV && huge_pages() == 1);
    CHECK(mremap(memory, HUGE, HUGE, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
    CHECK(is_stamped(target, 0, HUGE, 1) && READING(memory) == SIGSEGV && huge_pages() == 1);
}

static void a_write_after_fork_copies_one_page(void) {
    char *memory = stamped(2);
    EXITS(0, CHILD(
        CHECK(huge_pages() == 2);
        long before = field("/proc/self/smaps_rollup", "Private_Dirty:");
        memory[0] = 7;
        CHECK(field("/proc/self/smaps_rollup", "Private_Dirty:") - before < HUGE / 1024 / 8);
        CHECK(huge_pages() == 1 && is_stamped(memory, PAGE, 2 * HUGE, 1))));
    CHECK(is_stamped(memory, 0, 2 * HUGE, 1));
    stamp(memory, 2 * HUGE, 2);
    CHECK(huge_pages() == 2);
}

static void the_kernel_copies_to_and_from_one(void) {
    char *memory = advised(2);
    int ends[2];
    CHECK(!pipe(ends) && write(ends[1], "across", 6) == 6 && read(ends[0], memory + HUGE - 3, 6) == 6);
    CHECK(huge_pages() == 2 && !memcmp(memory + HUGE - 3, "across", 6));
}

static atomic_int is_done;

static void *count_up(void *word) {
    long stores = 0;
    for (; !is_done; stores++) CHECK((*(volatile long *)word)++ == stores);
    return 0;
}

static void no_store_is_lost_while_one_is_split_and_mended(void) {
    char *memory = stamped(1);
    volatile long *word = (long *)(memory + 100 * PAGE + 8);
    pthread_t thread = start_thread(count_up, (void *)word);
    for (int round = 0; round < 50; round++) {
        for (long seen = *word; *word == seen;) sched_yield();
        CHECK(!mprotect(memory, PAGE, PROT_READ) && !mprotect(memory, PAGE, RW));
    }
    is_done = 1;
    join(thread);
}

static void choose(const char *mode) {
    int file = open(ENABLED, O_WRONLY);
    CHECK(write(file, mode, strlen(mode)) > 0 && !close(file) && strstr(contents("/proc/sys/vm/huge"), mode));
}

/* Runs the statements in a child, with the machine's setting at `mode` meanwhile. */
#define WITH(mode, ...) do { \
    NEEDS(is_pagoda()); \
    char before_[16]; \
    CHECK(sscanf(contents("/proc/sys/vm/huge"), "%15s", before_) == 1); \
    choose(mode); \
    int end_ = ending(CHILD(__VA_ARGS__)); \
    choose(before_); \
    CHECK(end_ == 0); \
} while (0)

static void walk_ends_at_the_huge_entry(void) {
    WITH("always", {
        char path[64], *memory = map(HUGE / PAGE, ANON);
        memory[0] = 1;
        sprintf(path, "/proc/self/walk/%lx", (long)(uintptr_t)(memory + HUGE - PAGE));
        char *last = strstr(contents(path), "huge page, from frame");
        CHECK(last && strstr(last, " rw-\t") && !strchr(last, '\n')[1]);
    });
}

static void promotion_waits_for_the_last_page(void) {
    WITH("promote", {
        char *memory = map(HUGE / PAGE, ANON);
        stamp(memory, HUGE - PAGE, 1);
        CHECK(huge_pages() == 0);
        memory[HUGE - 1] = 1;
        CHECK(huge_pages() == 1 && is_stamped(memory, 0, HUGE - PAGE, 1));
    });
}

static void a_sparse_program_that_fits_in_small_pages_is_not_killed(void) {
    WITH("always", {
        long bytes = field("/proc/meminfo", "MemTotal:") * 1024 / HUGE * HUGE * 3 / 2;
        char *memory = map(bytes / PAGE, ANON | MAP_NORESERVE);
        for (long at = 0; at < bytes; at += HUGE) stamp(memory + at, HUGE / 4, at);
        for (long at = 0; at < bytes; at += HUGE) CHECK(is_stamped(memory, at, at + HUGE / 4, 0));
        CHECK(field("/proc/vmstat", "thp_zero_pages_freed") > 0);
    });
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        CASE(one_write_maps_a_whole_zeroed_huge_page), CASE(a_program_can_refuse_them),
        CASE(changing_a_part_keeps_the_rest), CASE(protecting_or_moving_a_whole_one_keeps_it_huge),
        CASE(a_write_after_fork_copies_one_page), CASE(the_kernel_copies_to_and_from_one),
        CASE(no_store_is_lost_while_one_is_split_and_mended), CASE(walk_ends_at_the_huge_entry),
        CASE(promotion_waits_for_the_last_page), CASE(a_sparse_program_that_fits_in_small_pages_is_not_killed),
    };
    return RUN(cases, argc, argv);
}
