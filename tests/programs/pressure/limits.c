/* On a machine of 32 MiB, Pagoda's limits give Linux's errors, and no bomb stops the kernel. */
#include "../check.h"
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>

enum { MAX_MAPPINGS = 65530, MAX_DESCRIPTORS = 65536, ENDPOINT_CREATE = 0x5000 };
/* This machine has too little memory for as many handles as there can be descriptors. */
enum { MANY_DESCRIPTORS = 4096 };

static long total_pages, task_limit;
static char buffer[16 * PAGE];

static long free_pages(void) {
    struct sysinfo info;
    CHECK(!sysinfo(&info));
    return (long long)info.freeram * info.mem_unit / PAGE;
}

static char *touch(long pages) {
    char *memory = map(pages, ANON);
    for (long page = 0; page < pages; page++) memory[page * PAGE] = 1;
    return memory;
}

static void expect_a_usable_machine(void) { EXITS(0, CHILD(touch(total_pages / 4))); }

static void allow_many_descriptors(void) {
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){MANY_DESCRIPTORS, MAX_DESCRIPTORS}));
}

/* Neighbours differ in their rights, so that none merge. */
static long map_until_refused(void) {
    long count = 0;
    while (mmap(0, PAGE, count % 2 ? PROT_READ : PROT_NONE, ANON, -1, 0) != MAP_FAILED) count++;
    CHECK(errno == ENOMEM);
    return count;
}

/* Zombies count too. */
static void processes_run_out(void) {
    static long count;
    for (pid_t child; (child = vfork()) >= 0; count++)
        if (!child) _exit(0);
    CHECK(errno == EAGAIN && count <= task_limit && count > task_limit - 8 && wait(0) > 0);
    EXITS(0, CHILD());
    while (wait(0) > 0) {}
}

static void *sleeper(void *unused) {
    for (;;) pause();
    return unused;
}

static void threads_run_out(void) {
    pthread_attr_t small;
    pthread_t thread;
    CHECK(!pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, 32 * PAGE));
    long count = 0;
    int error;
    while (!(error = pthread_create(&thread, &small, sleeper, 0))) count++;
    CHECK(error == EAGAIN && count <= task_limit && count > task_limit - 8);
    FAILS(fork(), EAGAIN);
}

static void mappings_run_out(void) {
    char *whole = touch(3);
    long count = map_until_refused();
    CHECK(count <= MAX_MAPPINGS && count > MAX_MAPPINGS - 32);
    FAILS(mprotect(whole + PAGE, PAGE, PROT_NONE), ENOMEM);
    CHECK(whole[PAGE] == 1 && !munmap(whole, 3 * PAGE));
}

static void handles_run_out(void) {
    allow_many_descriptors();
    FAILS(setrlimit(RLIMIT_NOFILE, (&(struct rlimit){MAX_DESCRIPTORS + 1, MAX_DESCRIPTORS + 1})), EPERM);
    long last = 0;
    for (long next; (next = syscall(ENDPOINT_CREATE)) >= 0;) last = next;
    CHECK(errno == EMFILE && last == MANY_DESCRIPTORS - 1);
    FAILS(dup(1), EMFILE);
}

static void file_bytes_run_out(void) {
    struct statfs volume;
    int file = open("/tmp/limits", O_RDWR | O_CREAT, 0600);
    CHECK(file >= 0 && !fstatfs(file, &volume));
    /* Files may take half of the RAM that the first files left. This one's name has taken up to a page. */
    long first_files = volume.f_blocks - volume.f_bfree;
    CHECK(labs((long)volume.f_bfree - (total_pages - first_files) / 2) <= 1);
    long pages = 0;
    for (long count; (count = write(file, buffer, sizeof buffer)) > 0;) pages += count / PAGE;
    CHECK(errno == ENOSPC && pages == (long)volume.f_bfree);
    FAILS(mkdir("/tmp/limits-too", 0700), ENOSPC);
    CHECK(pwrite(file, "x", 1, 0) == 1 && !ftruncate(file, (pages + 1) * PAGE));
    char *hole = mmap(0, PAGE, RW, MAP_SHARED, file, pages * PAGE);
    CHECK(hole != MAP_FAILED && WRITING(hole) == SIGBUS && !WRITING(map_shared()));
    expect_a_usable_machine();
    CHECK(!ftruncate(file, 0) && pwrite(file, buffer, sizeof buffer, 0) == sizeof buffer);
    CHECK(!unlink("/tmp/limits"));
}

/* Every process of the bomb runs `step` and forks, until it is refused. Then they are killed. */
static void bomb(void (*step)(void)) {
    int settled[2], alive[2];
    CHECK(!pipe(settled) && !pipe(alive));
    pid_t first = CHILD(
        CHECK(!setpgid(0, 0));
        do step(); while (fork() >= 0);
        CHECK(errno == EAGAIN || errno == ENOMEM);
        close(settled[1]);
        sleeper(0));
    CHECK(!close(settled[1]) && !close(alive[1]) && !read(settled[0], buffer, 1));
    CHECK(!kill(-first, SIGKILL) && !read(alive[0], buffer, 1));
    KILLED(SIGKILL, first);
    while (!kill(-first, 0)) nap(10);
    expect_a_usable_machine();
}

static void nothing(void) {}
static void map_all(void) { map_until_refused(); }

static void a_fork_bomb_leaves_the_machine_usable(void) {
    bomb(nothing);
}

static void a_mapping_bomb_leaves_the_machine_usable(void) {
    bomb(map_all);
}

/* Calls that keep kernel memory if they succeed. None of them faults a page in. */
static void hoard(int round, pid_t self) {
    char name[32];
    int ends[2], timer;
    snprintf(name, sizeof name, "%d", round);
    mmap(0, PAGE, round % 2 ? RW : PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    syscall(ENDPOINT_CREATE);
    syscall(SYS_memfd_create, name, 0);
    syscall(SYS_timer_create, CLOCK_MONOTONIC, 0, &timer);
    syscall(SYS_kill, self, SIGRTMIN);
    open("/proc/self/maps", O_RDONLY);
    (void)!pipe(ends);
    (void)!link("file", name);
    (void)!symlink("file", name);
    (void)!mkdir(name, 0700);
    (void)!rename("0", "first");
}

/* The kernel's heap has a reserve of under 2 MiB, which these calls would use up. */
static void no_call_digs_into_the_heaps_reserve(void) {
    CHECK(!mkdir("/tmp/hoard", 0700) && !chdir("/tmp/hoard") && creat("file", 0600) >= 0);
    EXITS(0, CHILD(
        int ends[2];
        allow_many_descriptors();
        mask_signal(SIG_BLOCK, SIGRTMIN);
        hoard(0, getpid());
        touch(free_pages() - total_pages / 50 - 1024);
        CHECK(!pipe(ends) && write(ends[1], buffer, sizeof buffer) > 0 && map_until_refused() > 0);
        CHECK(pipe(ends) && errno == ENOMEM);
        long left = free_pages();
        for (int round = 1; round < 1000; round++) hoard(round, getpid());
        CHECK(free_pages() > left - 64)));
    expect_a_usable_machine();
}

static const struct test_case cases[] = {
    CASE(processes_run_out), CASE(threads_run_out), CASE(mappings_run_out), CASE(handles_run_out),
    CASE(file_bytes_run_out), CASE(a_fork_bomb_leaves_the_machine_usable),
    CASE(a_mapping_bomb_leaves_the_machine_usable), CASE(no_call_digs_into_the_heaps_reserve),
};

int main(int argc, char **argv) {
    struct sysinfo info;
    CHECK(!sysinfo(&info));
    total_pages = (long long)info.totalram * info.mem_unit / PAGE;
    CHECK(total_pages * PAGE <= 32 * MIB);
    task_limit = total_pages / 32;
    return RUN(cases, argc, argv);
}
