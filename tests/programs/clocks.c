/* The vDSO: the C library reads the clocks through it, and it agrees with the system calls. */
#include "check.h"
#include <elf.h>
#include <sys/auxv.h>
#include <sys/time.h>

static const clockid_t fine[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_BOOTTIME, CLOCK_TAI};
static const clockid_t coarse[] = {CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE};
static const clockid_t cpu_time[] = {CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID};

static long long by_call(long call, clockid_t clock) {
    long time[2];
    CHECK(!syscall(call, clock, time));
    return time[0] * 1000LL * MS + time[1];
}

static void agrees(clockid_t clock) {
    for (int round = 0; round < 200; round++) {
        long long before = by_call(SYS_clock_gettime, clock), ours = now(clock);
        CHECK(before <= ours && ours <= by_call(SYS_clock_gettime, clock));
    }
    struct timespec step;
    CHECK(!clock_getres(clock, &step) && !step.tv_sec && step.tv_nsec == by_call(SYS_clock_getres, clock));
    CHECK(!clock_getres(clock, 0));
}

static void every_clock_agrees_with_its_call(void) {
    for (size_t i = 0; i < COUNT(fine); i++) agrees(fine[i]);
    for (size_t i = 0; i < COUNT(coarse); i++) agrees(coarse[i]);
    for (size_t i = 0; i < COUNT(cpu_time); i++) agrees(cpu_time[i]);
    struct timespec time;
    FAILS(clock_gettime(99, &time), EINVAL);
    FAILS(clock_getres(99, &time), EINVAL);
}

/* Across a whole second, so that the fraction wraps. */
static void the_date_agrees_with_its_call(void) {
    for (long long start = now(CLOCK_REALTIME), after = start; after < start + 1000 * MS; nap(10)) {
        struct timeval date;
        time_t stored, before = by_call(SYS_clock_gettime, CLOCK_REALTIME_COARSE) / (1000 * MS), seconds = time(&stored);
        long long first = by_call(SYS_clock_gettime, CLOCK_REALTIME) / 1000;
        CHECK(!gettimeofday(&date, 0) && date.tv_usec < MS);
        after = by_call(SYS_clock_gettime, CLOCK_REALTIME);
        CHECK(first <= date.tv_sec * 1LL * MS + date.tv_usec && date.tv_sec * 1LL * MS + date.tv_usec <= after / 1000);
        CHECK(seconds == stored && before <= seconds && seconds <= date.tv_sec);
    }
}

static _Atomic long long latest;

static void *read_after_the_other(void *cpu) {
    pin((long)cpu);
    for (int round = 0; round < 20000; round++) {
        long long theirs = latest, ours = round % 8 ? now(CLOCK_MONOTONIC) : by_call(SYS_clock_gettime, CLOCK_MONOTONIC);
        CHECK(ours >= theirs);
        latest = ours;
    }
    return 0;
}

static void time_never_goes_back_between_cpus(void) {
    NEEDS(sysconf(_SC_NPROCESSORS_ONLN) > 1);
    pthread_t other = start_thread(read_after_the_other, (void *)1);
    read_after_the_other(0);
    join(other);
}

static void a_thread_knows_its_cpu(void) {
    for (int cpu = sysconf(_SC_NPROCESSORS_ONLN); cpu--;) {
        pin(cpu);
        CHECK(sched_getcpu() == cpu);
    }
}

static char *library(void) {
    char *start = (char *)getauxval(AT_SYSINFO_EHDR);
    CHECK(start && !memcmp(start, ELFMAG, SELFMAG));
    return start;
}

static char *line_of_maps(void) {
    static char line[256], start[32];
    sprintf(start, "%08lx-", (long)library());
    FILE *maps = fopen("/proc/self/maps", "r");
    do CHECK(fgets(line, sizeof line, maps));
    while (strncmp(line, start, strlen(start)));
    return line;
}

static void maps_names_it(void) {
    CHECK(strstr(line_of_maps(), " r-xp 00000000 00:00 0 ") && strstr(line_of_maps(), " [vdso]\n"));
}

/* A C library that had not found the vDSO would not miss it. */
static void the_c_library_uses_it(void) {
    struct timespec time;
    now(CLOCK_MONOTONIC);
    char *end = (char *)strtoul(strchr(line_of_maps(), '-') + 1, 0, 16);
    CHECK(!munmap(library(), end - library()));
    CHECK(SIGNAL_OF(clock_gettime(CLOCK_MONOTONIC, &time)) == SIGSEGV);
}

/* The kernel would answer a bad pointer with EFAULT. Linux may distrust an emulator's counter. */
static void it_makes_no_call(void) {
    NEEDS(is_pagoda());
    struct timespec *nowhere = mmap(0, PAGE, PROT_NONE, ANON, -1, 0);
    for (volatile size_t i = 0; i < COUNT(fine); i++) {
        CHECK(SIGNAL_OF(clock_gettime(fine[i], nowhere)) == SIGSEGV);
    }
#ifndef __arm__ /* There, glibc itself stores the result. */
    FAILS(clock_gettime(CLOCK_THREAD_CPUTIME_ID, nowhere), EFAULT);
#endif
}

static void a_change_to_it_stays_private(void) {
    CHECK(WRITING(library()) == SIGSEGV);
    EXITS(0, CHILD(char *start = library(); if (!mprotect(start, PAGE, RW)) memset(start, 0, PAGE)));
    library();
    agrees(CLOCK_MONOTONIC);
}

static const struct test_case cases[] = {
    CASE(every_clock_agrees_with_its_call), CASE(the_date_agrees_with_its_call),
    CASE(time_never_goes_back_between_cpus), CASE(a_thread_knows_its_cpu), CASE(maps_names_it),
    CASE(the_c_library_uses_it), CASE(it_makes_no_call), CASE(a_change_to_it_stays_private),
};

int main(int argc, char **argv) {
    /* For a machine whose counters are out of step. Only the kernel would refuse this pointer. */
    if (argc > 1 && !strcmp(argv[1], "--expect-calls")) {
        FAILS(clock_gettime(CLOCK_MONOTONIC, mmap(0, PAGE, PROT_NONE, ANON, -1, 0)), EFAULT);
        return !now(CLOCK_MONOTONIC);
    }
    return RUN(cases, argc, argv);
}
