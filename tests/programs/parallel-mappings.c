/* Threads that make mappings on several CPUs. Pagoda then puts those behind several locks, which must
 * not show. */
#include "check.h"

enum { THREADS = 2, EACH = 200 };

static char *pages[THREADS][EACH];
static atomic_int arrived;

/* The number after `label` in a file of /proc. */
static long figure(const char *path, const char *label) {
    static char text[8192];
    long file = open(path, O_RDONLY), len = read(file, text, sizeof text - 1);
    CHECK(len > 0 && !close(file));
    text[len] = 0;
    CHECK(strstr(text, label));
    return atol(strstr(text, label) + strlen(label));
}

/* Each mapping is a page that holds its own address, and no two neighbours have the same rights. */
static void *make_mappings(void *argument) {
    long own = (long)argument;
    pin(own);
    for (arrived++; arrived < THREADS;) {}
    for (int nth = 0; nth < EACH; nth++) {
        char *page = pages[own][nth] = map(1, ANON);
        *(char **)page = page;
        CHECK(nth % 2 || !mprotect(page, PAGE, PROT_READ));
    }
    for (arrived++; arrived < 2 * THREADS;) {}
    return 0;
}

static void make_all(void) {
    NEEDS(sysconf(_SC_NPROCESSORS_ONLN) >= THREADS);
    pthread_t other = start_thread(make_mappings, (void *)1);
    make_mappings(0);
    join(other);
    CHECK(!is_pagoda() || figure("/proc/self/vmstat", "arenas_opened") == 1);
}

static void check_all(void) {
    for (int own = 0; own < THREADS; own++) {
        for (int nth = 0; nth < EACH; nth++) CHECK(*(char **)pages[own][nth] == pages[own][nth]);
    }
}

/* Returns how many lines the file has, after checking that they ascend and list each of our pages, and
 * that `status` agrees with them. */
static long count_mappings(void) {
    static char line[512], buffer[4096];
    FILE *file = fopen("/proc/self/maps", "r");
    CHECK(file && !setvbuf(file, buffer, _IOFBF, sizeof buffer));
    unsigned long start, end, previous = 0, lines = 0, ours = 0, bytes = 0;
    for (; fgets(line, sizeof line, file) && !strstr(line, "[vsyscall]"); lines++) {
        char *rest;
        start = strtoul(line, &rest, 16), end = strtoul(rest + 1, 0, 16);
        CHECK(previous <= start && start < end);
        for (int nth = 0; nth < THREADS * EACH; nth++) {
            ours += (unsigned long)pages[nth / EACH][nth % EACH] - start < end - start;
        }
        bytes += end - start, previous = end;
    }
    CHECK(figure("/proc/self/status", "VmSize:") == (long)(bytes / 1024));
    CHECK(figure("/proc/self/status", "VmPeak:") >= (long)(bytes / 1024));
    CHECK(!fclose(file) && ours == THREADS * EACH);
    return lines;
}

static void proc_shows_them_all(void) {
    make_all();
    count_mappings();
    check_all();
}

static void a_child_has_them_all(void) {
    make_all();
    EXITS(0, CHILD(check_all(); CHECK(WRITING(pages[1][EACH - 2]) == SIGSEGV)));
    check_all();
}

static void one_can_move_onto_another_threads(void) {
    make_all();
    char *from = pages[0][EACH - 1], *to = pages[1][EACH - 1];
    CHECK(mremap(from, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
    CHECK(*(char **)to == from && READING(from) == SIGSEGV);
}

static void one_can_grow_far(void) {
    make_all();
    char *old = pages[0][EACH - 1], *new = mremap(old, PAGE, 64 * MIB, MREMAP_MAYMOVE);
    CHECK(new != MAP_FAILED && *(char **)new == old && !WRITING(new + 64 * MIB - 1));
}

static void a_move_takes_its_hint(void) {
    char *hint = map(1, ANON), *keeps_hole_small = map(1, ANON);
    make_all();
    char *old = pages[0][EACH - 1];
    CHECK(keeps_hole_small && !munmap(hint, PAGE));
    long new = syscall(SYS_mremap, old, PAGE, PAGE, MREMAP_MAYMOVE | 4 /* DONTUNMAP */, hint);
    CHECK(new == (long)hint && *(char **)hint == old);
}

static void the_limit_is_on_all_of_them_together(void) {
    long limit = figure("/proc/sys/vm/max_map_count", ""), made = 0;
    NEEDS(limit < 100000);
    make_all();
    long before = count_mappings();
    while (mmap(0, PAGE, made % 2 ? PROT_NONE : PROT_EXEC, ANON, -1, 0) != MAP_FAILED) made++;
    /* A few may have merged with older neighbours, and Linux allows one more than it says. */
    CHECK(errno == ENOMEM && labs(before + made - limit) < 16);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        CASE(proc_shows_them_all), CASE(a_child_has_them_all), CASE(one_can_move_onto_another_threads),
        CASE(one_can_grow_far), CASE(a_move_takes_its_hint), CASE(the_limit_is_on_all_of_them_together),
    };
    return RUN(cases, argc, argv);
}
