/* Resource limits, and where mappings may go. */
#include "check.h"
#include <poll.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/stat.h>

#define TRY_MAP(bytes, rights, flags) mmap(0, bytes, rights, flags, -1, 0)

static void limit(int resource, rlim_t soft, rlim_t hard) { CHECK(!setrlimit(resource, &(struct rlimit){soft, hard})); }

/* A size in this process's status, in bytes. */
static long size_of(const char *name) {
    static char text[4096];
    int fd = open("/proc/self/status", O_RDONLY);
    long length = read(fd, text, sizeof text - 1);
    CHECK(length > 0 && !close(fd));
    text[length] = 0;
    return atol(strstr(text, name) + strlen(name)) * 1024;
}

static void run_again(void) {
    execl("/proc/self/exe", "again", "--map", NULL);
    _exit(9);
}

static void address_space_is_limited(void) {
    limit(RLIMIT_AS, size_of("VmSize:") + 16 * MIB, RLIM_INFINITY);
    FAILS(TRY_MAP(16 * MIB + PAGE, PROT_NONE, ANON), ENOMEM);
    char *all = TRY_MAP(16 * MIB, PROT_NONE, ANON), *end = (char *)syscall(SYS_brk, 0);
    CHECK(all != MAP_FAILED && (char *)syscall(SYS_brk, end + MIB) == end);
    FAILS(TRY_MAP(PAGE, RW, MAP_SHARED | MAP_ANONYMOUS), ENOMEM);
    FAILS(mremap(all, 16 * MIB, 17 * MIB, MREMAP_MAYMOVE), ENOMEM);
    CHECK(mmap(all, MIB, RW, ANON | MAP_FIXED, -1, 0) == all && !munmap(all + 8 * MIB, 8 * MIB));
    CHECK(mremap(all, MIB, 9 * MIB, MREMAP_MAYMOVE) != MAP_FAILED);
    EXITS(0, CHILD(FAILS(TRY_MAP(PAGE, RW, ANON), ENOMEM)));
    EXITS(1, CHILD(run_again()));
    limit(RLIMIT_AS, RLIM_INFINITY, RLIM_INFINITY);
    EXITS(0, CHILD(run_again()));
    CHECK(TRY_MAP(64 * MIB, PROT_NONE, ANON) != MAP_FAILED);
}

static int use_stack(long pages) {
    volatile char *room = __builtin_alloca(PAGE);
    room[0] = 0;
    return pages > 1 ? use_stack(pages - 1) + room[0] : 0;
}

static void the_stack_counts_as_address_space(void) {
    limit(RLIMIT_AS, size_of("VmSize:") + 3 * MIB, RLIM_INFINITY);
    EXITS(0, CHILD(use_stack(640)));
    KILLED(SIGSEGV, CHILD(use_stack(1024)));
}

static void a_vfork_childs_limit_is_its_own(void) {
    pid_t child = vfork();
    if (!child) limit(RLIMIT_AS, 128 * MIB, 128 * MIB), run_again();
    EXITS(1, child);
    CHECK(TRY_MAP(256 * MIB, PROT_NONE, ANON) != MAP_FAILED);
}

static void data_is_limited(void) {
    limit(RLIMIT_DATA, size_of("VmData:") + 4 * MIB, RLIM_INFINITY);
    char *none = TRY_MAP(8 * MIB, PROT_NONE, ANON), *end = (char *)syscall(SYS_brk, 0);
    CHECK(none != MAP_FAILED && TRY_MAP(8 * MIB, RW, MAP_SHARED | MAP_ANONYMOUS) != MAP_FAILED);
    FAILS(TRY_MAP(4 * MIB + PAGE, RW, ANON), ENOMEM);
    FAILS(mprotect(none, 8 * MIB, RW), ENOMEM);
    CHECK((char *)syscall(SYS_brk, end + 5 * MIB) == end);
    for (int round = 0; round < 10; round++) CHECK(!munmap(map(1024, ANON), 4 * MIB));
    CHECK(!mprotect(none, 4 * MIB, RW) && !mprotect(none, 4 * MIB, RW) && !use_stack(256));
    FAILS(TRY_MAP(PAGE, RW, ANON), ENOMEM);
    CHECK(!mprotect(none, MIB, PROT_READ) && map(256, ANON));
    limit(RLIMIT_DATA, 0, RLIM_INFINITY);
    CHECK(map(1, ANON) && (char *)syscall(SYS_brk, end + PAGE) == end);
}

static void locked_memory_is_limited(void) {
    char *memory = map(32, ANON);
    limit(RLIMIT_MEMLOCK, 8 * PAGE, 8 * PAGE);
    if (!geteuid()) CHECK(!mlock(memory, 32 * PAGE) && !munlockall() && !setuid(1000));
    CHECK(!mlock(memory, 6 * PAGE) && !mlock(memory + 2 * PAGE, 6 * PAGE));
    FAILS(mlock(memory + 8 * PAGE, 1), ENOMEM);
    FAILS(TRY_MAP(PAGE, RW, ANON | MAP_LOCKED), EAGAIN);
    FAILS(mremap(memory, 8 * PAGE, 9 * PAGE, MREMAP_MAYMOVE), EAGAIN);
    FAILS(mlockall(MCL_CURRENT), ENOMEM);
    CHECK(!munlock(memory, 4 * PAGE) && !mlockall(MCL_FUTURE) && map(4, ANON) && size_of("VmLck:") == 8 * PAGE);
    FAILS(TRY_MAP(PAGE, RW, ANON), EAGAIN);
    limit(RLIMIT_MEMLOCK, 0, 0);
    FAILS(mlock(memory, 1), EPERM);
}

static void files_are_limited(void) {
    static char bytes[200];
    struct stat status;
    int file = memfd_create("limited", 0), ends[2];
    CHECK(!ftruncate(file, 150) && !pipe(ends));
    EXITS(0, CHILD(
        limit(RLIMIT_FSIZE, 100, 100);
        KILLED(SIGXFSZ, CHILD((void)!pwrite(file, bytes, 1, 100)));
        KILLED(SIGXFSZ, CHILD((void)!ftruncate(file, 151)));
        signal(SIGXFSZ, SIG_IGN);
        CHECK(write(ends[1], bytes, 200) == 200 && write(file, bytes, 200) == 100 && write(file, bytes, 0) == 0);
        FAILS(write(file, bytes, 1), EFBIG);
        FAILS(fallocate(file, 0, 0, 151), EFBIG);
        CHECK(!ftruncate(file, 120) && !ftruncate(file, 90) && !fcntl(file, F_SETFL, O_APPEND));
        CHECK(lseek(file, 0, SEEK_SET) == 0 && write(file, bytes, 200) == 10)));
    CHECK(!fstat(file, &status) && status.st_size == 100);
}

static atomic_int *warnings;

static void note_warning(int signal) { *warnings += signal == SIGXCPU; }

static void cpu_time_is_limited(void) {
    struct rusage used;
    int status;
    warnings = map_shared();
    pid_t parent = CHILD(
        limit(RLIMIT_CPU, 1, 2);
        pid_t child = CHILD(signal(SIGXCPU, note_warning); for (;;) {});
        CHECK(wait4(child, &status, 0, &used) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
        long micros = (used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000000 + used.ru_utime.tv_usec + used.ru_stime.tv_usec;
        /* Linux goes by samples, which can be ahead of the time that it reports. */
        CHECK(micros >= 1999990 || !is_pagoda()));
    EXITS(0, parent);
    /* A CPU that is held up for a second passes both limits at once. */
    CHECK(*warnings <= 1);
    pid_t spinner = CHILD(for (;;) {});
    CHECK(!prlimit(spinner, RLIMIT_CPU, &(struct rlimit){1, RLIM_INFINITY}, 0));
    KILLED(SIGXCPU, spinner);
}

static void a_process_can_have_65536_descriptors(void) {
    struct rlimit given;
    CHECK(!getrlimit(RLIMIT_NOFILE, &given));
    /* Not every Linux lets its user have that many. */
    int count = is_pagoda() || given.rlim_max > 65536 ? 65536 : given.rlim_max, ends[2], last = 0;
    limit(RLIMIT_NOFILE, count, count);
    CHECK(!pipe(ends));
    struct { fd_set set; char after[8192]; } small;
    memset(&small, 0xff, sizeof small);
    FD_ZERO(&small.set);
    FD_SET(ends[1], &small.set);
    CHECK(select(count, 0, &small.set, 0, 0) == 1);

    for (int next; (next = dup(ends[1])) >= 0;) last = next;
    CHECK(errno == EMFILE && last == count - 1 && poll(&(struct pollfd){last, POLLOUT, 0}, 1, 0) == 1);
    CHECK(!close(last / 2) && fcntl(0, F_DUPFD, 100) == last / 2);
    pid_t child = CHILD(CHECK(write(last, "x", 1) == 1));
    CHECK(!syscall(SYS_close_range, ends[1], ~0U, 0) && read(ends[0], &small, 2) == 1 && read(ends[0], &small, 1) == 0);
    EXITS(0, child);
}

static void a_mapping_can_grow_down(void) {
    FAILS(TRY_MAP(PAGE, RW, MAP_SHARED | MAP_ANONYMOUS | MAP_GROWSDOWN), EINVAL);
    FAILS(mmap(0, PAGE, RW, MAP_PRIVATE | MAP_GROWSDOWN, memfd_create("file", 0), 0), EINVAL);
    char *room = TRY_MAP(8 * MIB, PROT_NONE, ANON), *stack = room + 7 * MIB;
    CHECK(!munmap(room, 8 * MIB) && mmap(stack, PAGE, RW, ANON | MAP_FIXED | MAP_GROWSDOWN, -1, 0) == stack);
    long before = size_of("VmStk:");
    CHECK(!WRITING(stack - 1) && !WRITING(stack - 10 * PAGE) && size_of("VmStk:") == before + 10 * PAGE);
    EXITS(0, CHILD(CHECK(!WRITING(stack - MIB) && stack[-1] == 1)));
    EXITS(0, CHILD(limit(RLIMIT_STACK, MIB, MIB); CHECK(!WRITING(stack - MIB + PAGE) && WRITING(stack - MIB) == SIGSEGV)));
    CHECK(mmap(room + 4 * MIB, PAGE, RW, ANON | MAP_FIXED, -1, 0) != MAP_FAILED);
    CHECK(WRITING(room + 5 * MIB) == SIGSEGV && !WRITING(room + 5 * MIB + PAGE));
    CHECK(!mprotect(stack, PAGE, PROT_READ | PROT_GROWSDOWN) && WRITING(stack - MIB) == SIGSEGV);
}

static void new_mappings_leave_a_gap_under_one_that_grows(void) {
    char *stack = map(1024, ANON | MAP_GROWSDOWN);
    for (int i = 0; i < 64; i++) {
        char *other = map(16, ANON);
        CHECK(other > stack || other + 16 * PAGE <= stack - MIB);
    }
}

static void mappings_can_be_kept_below_2_gib(void) {
#ifdef __x86_64__
    char *gib = (char *)(1L << 30), *low = map(256, ANON | MAP_32BIT), *high = map(1, ANON);
    CHECK(gib <= low && low + MIB <= gib + 1024 * MIB && !WRITING(low) && !munmap(high, PAGE));
    CHECK(mmap(gib - 64 * MIB, PAGE, RW, ANON | MAP_32BIT, -1, 0) == gib - 64 * MIB);
    char *hints[] = {low, high, (char *)PAGE};
    for (size_t i = 0; i < COUNT(hints); i++) {
        char *other = mmap(hints[i], PAGE, RW, ANON | MAP_32BIT, -1, 0);
        CHECK(other != low && (uintptr_t)other < 1UL << 31);
    }
    CHECK(mmap(high, PAGE, RW, ANON | MAP_32BIT | MAP_FIXED, -1, 0) == high);
    FAILS(TRY_MAP(1024 * MIB, PROT_NONE, ANON | MAP_32BIT), ENOMEM);
#else
    NEEDS(0);
#endif
}

enum { ROUNDS = 200 };
static pthread_barrier_t in_step;
static char *volatile growing;

static void *grow_each_round(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&in_step);
        char *grown = mremap(growing, PAGE, 64 * PAGE, MREMAP_MAYMOVE);
        CHECK(grown != MAP_FAILED || errno == EAGAIN);
        pthread_barrier_wait(&in_step);
        CHECK(size_of("VmLck:") <= 8 * PAGE);
        CHECK(grown == MAP_FAILED ? !munmap(growing, PAGE) : !munmap(grown, 64 * PAGE));
        pthread_barrier_wait(&in_step);
    }
    return unused;
}

static void locking_what_another_thread_grows_keeps_to_the_limit(void) {
    limit(RLIMIT_MEMLOCK, 8 * PAGE, 8 * PAGE);
    CHECK((geteuid() || !setuid(1000)) && !pthread_barrier_init(&in_step, 0, 2));
    pthread_t grower = start_thread(grow_each_round, 0);
    for (int round = 0; round < ROUNDS; round++) {
        growing = map(1, ANON);
        pthread_barrier_wait(&in_step);
        CHECK(!mlock(growing, PAGE) || errno == ENOMEM);
        pthread_barrier_wait(&in_step);
        pthread_barrier_wait(&in_step);
    }
    join(grower);
}

static void *append_until_refused(void *path) {
    static char bytes[3000];
    int file = open(path, O_WRONLY | O_APPEND);
    while (write(file, bytes, sizeof bytes) > 0) {}
    CHECK(errno == EFBIG && !close(file));
    return 0;
}

static void racing_appends_stop_at_the_limit(void) {
    char path[] = "/tmp/appended-XXXXXX";
    int file = mkstemp(path);
    signal(SIGXFSZ, SIG_IGN);
    EXITS(0, CHILD(
        limit(RLIMIT_FSIZE, 100000, 100000);
        for (int round = 0; round < 30; round++) {
            pthread_t other = start_thread(append_until_refused, path);
            append_until_refused(path);
            join(other);
            CHECK(lseek(file, 0, SEEK_END) == 100000 && !ftruncate(file, 0));
        }));
    CHECK(!unlink(path));
}

static const struct test_case cases[] = {
    CASE(address_space_is_limited),
    CASE(the_stack_counts_as_address_space),
    CASE(a_vfork_childs_limit_is_its_own),
    CASE(data_is_limited),
    CASE(locked_memory_is_limited),
    CASE(files_are_limited),
    CASE(cpu_time_is_limited),
    CASE(a_process_can_have_65536_descriptors),
    CASE(a_mapping_can_grow_down),
    CASE(new_mappings_leave_a_gap_under_one_that_grows),
    CASE(mappings_can_be_kept_below_2_gib),
    CASE(locking_what_another_thread_grows_keeps_to_the_limit),
    CASE(racing_appends_stop_at_the_limit),
};

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "--map")) return TRY_MAP(256 * MIB, PROT_NONE, ANON) == MAP_FAILED;
    return RUN(cases, argc, argv);
}
