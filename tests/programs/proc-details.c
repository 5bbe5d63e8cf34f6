/* The files of /proc and /sys that tools such as ps, pmap and lscpu read. */
#include "check.h"
#include "proc-text.h"
#include <dirent.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/utsname.h>

static char *path_of(const char *format, ...) {
    static char path[128];
    va_list arguments;
    va_start(arguments, format);
    vsprintf(path, format, arguments);
    va_end(arguments);
    return path;
}

/* The number on the first line after `from` that starts with `name`. */
static long field(const char *from, const char *name) {
    char key[128];
    sprintf(key, "\n%s", name);
    char *line = strstr(from - 1, key);
    CHECK(line);
    return atol(line + strlen(key));
}

static int count_entries(const char *path) {
    DIR *directory = opendir(path);
    int count = 0;
    CHECK(directory);
    for (struct dirent *entry; (entry = readdir(directory));) count += entry->d_name[0] != '.';
    CHECK(!closedir(directory));
    return count;
}

static atomic_int worker_id;
static int release[2];

static void *touch_and_wait(void *unused) {
    char *memory = map(300, ANON);
    madvise(memory, 300 * PAGE, MADV_NOHUGEPAGE);
    memset(memory, 1, 300 * PAGE);
    mask_signal(SIG_BLOCK, SIGHUP);
    worker_id = syscall(SYS_gettid);
    CHECK(read(release[0], &(char){0}, 1) == 0);
    return unused;
}

static long minor_faults(const char *path) {
    long faults;
    CHECK(sscanf(strrchr(load(path), ')'), ") %*c %*d %*d %*d %*d %*d %*u %ld", &faults) == 1);
    return faults;
}

static void threads_have_directories(void) {
    CHECK(count_entries("/proc/self/task") == 1 && !pipe(release));
    pthread_t worker = start_thread(touch_and_wait, 0);
    while (!worker_id) nap(1);
    int id = worker_id;
    CHECK(count_entries("/proc/self/task") == 2 && !pthread_setname_np(worker, "worker"));
    CHECK(!strcmp(load(path_of("/proc/self/task/%d/comm", id)), "worker\n") && strcmp(load("/proc/self/comm"), "worker\n"));
    char *status = load(path_of("/proc/self/task/%d/status", id));
    CHECK(field(status, "Pid:") == id && field(status, "Tgid:") == getpid() && field(status, "SigBlk:") == 1);
    while (!strstr(load(path_of("/proc/self/task/%d/stat", id)), " (worker) S ")) nap(1);
    CHECK(atoi(text + 1) == id && minor_faults(path_of("/proc/self/task/%d/stat", id)) >= 300);
    long first = minor_faults(path_of("/proc/self/task/%d/stat", getpid()));
    CHECK(minor_faults("/proc/self/stat") >= first + 300);
    CHECK(field(load(path_of("/proc/self/task/%d/../../status", id)), "Pid:") == getpid());
    FAILS(open(path_of("/proc/self/task/%d", getppid()), O_RDONLY), ENOENT);
    FAILS(open("/proc/self/task/0", O_RDONLY), ENOENT);
    FAILS(open("/proc/self/task/4294967295", O_RDONLY), ENOENT);

    int name = open(path_of("/proc/self/task/%d/comm", id), O_RDWR);
    EXITS(0, CHILD(FAILS(write(name, "other", 5), EINVAL)));
    CHECK(!close(release[1]) && !join(worker));
    while (count_entries("/proc/self/task") > 1) nap(1);
    FAILS(read(name, text, 1), ESRCH);
    FAILS(write(name, "late", 4), ESRCH);
}

/* A mapping that merges with no neighbour, and gets no huge pages. */
static char *map_alone(long pages, int flags, int file) {
    char *room = mmap(0, (pages + 2) * PAGE, PROT_NONE, ANON, -1, 0), *memory = room + PAGE;
    CHECK(room != MAP_FAILED && mmap(memory, pages * PAGE, RW, flags | MAP_FIXED, file, 0) == memory);
    madvise(memory, pages * PAGE, MADV_NOHUGEPAGE);
    return memory;
}

/* A field of the mapping at `start` in this process's smaps, in pages. */
static long pages_of(const char *start, const char *name) {
    char key[32];
    sprintf(key, "\n%08lx-", (unsigned long)start);
    char *entry = strstr(load("/proc/self/smaps") - 1, key);
    CHECK(entry);
    return field(entry + 1, name) / 4;
}

static long store(const char *path, const char *value) {
    int fd = open(path, O_WRONLY);
    long written = write(fd, value, strlen(value));
    CHECK(!close(fd));
    return written;
}

static void smaps_counts_pages_by_kind(void) {
    char *memory = map_alone(64, ANON, -1);
    memset(memory, 1, 10 * PAGE);
    CHECK(!READING(memory + 20 * PAGE) && pages_of(memory, "Size:") == 64 && pages_of(memory, "Rss:") == 10);
    CHECK(pages_of(memory, "Private_Dirty:") == 10 && pages_of(memory, "Anonymous:") == 10 && pages_of(memory, "Pss:") == 10);
    CHECK(!pages_of(memory, "Swap:") && !pages_of(memory, "Locked:"));
    CHECK(!mlock(memory, 4 * PAGE) && pages_of(memory, "Locked:") == 4);
    CHECK(field(load("/proc/self/smaps_rollup"), "Locked:") == 16 && strstr(text, " [rollup]\n"));
    CHECK(field(text + 1, "Private_Dirty:") >= 40 && field(text + 1, "Rss:") >= field(text + 1, "Pss:"));

    int file = memfd_create("pages", 0);
    CHECK(!ftruncate(file, 8 * PAGE));
    char *one = memset(map_alone(8, MAP_SHARED, file), 1, 8 * PAGE);
    CHECK(pages_of(one, "Private_Dirty:") == 8 && !pages_of(one, "Anonymous:"));
    memset(map_alone(8, MAP_SHARED, file), 2, 8 * PAGE);
    CHECK(pages_of(one, "Shared_Dirty:") == 8 && pages_of(one, "Pss:") == 4);
}

/* stress-ng reads smaps until a read is short, so on Linux it reads one page and no more. */
static void a_large_read_of_smaps_ends_with_a_whole_mapping(void) {
    for (int i = 0; i < 16; i++) map_alone(1, ANON, -1);
    char first[4096], next[4096];
    int fd = open("/proc/self/smaps", O_RDONLY);
    long len = read(fd, first, sizeof first);
    CHECK(len > 0 && first[len - 1] == '\n');
    unsigned long start, end;
    CHECK((len = read(fd, next, sizeof next - 1)) > 0);
    next[len] = 0;
    CHECK(sscanf(next, "%lx-%lx ", &start, &end) == 2 && start < end && !close(fd));
}

/* Redis measures what a snapshot costs in this way. The mapping spans whole leaf tables, which fork may share. */
static void a_childs_private_pages_are_those_that_were_copied(void) {
    enum { PAGES = 2048 };
    char *memory = memset(map_alone(PAGES, ANON, -1), 1, PAGES * PAGE);
    int to_child[2], to_parent[2];
    CHECK(!pipe(to_child) && !pipe(to_parent));
    pid_t child = CHILD(
        CHECK(pages_of(memory, "Shared_Dirty:") == PAGES && !pages_of(memory, "Private_Dirty:"));
        CHECK(pages_of(memory, "Pss:") == PAGES / 2);
        CHECK(write(to_parent[1], "", 1) == 1 && read(to_child[0], text, 1) == 1);
        memset(memory + 1800 * PAGE, 3, 20 * PAGE);
        CHECK(pages_of(memory, "Private_Dirty:") == 120 && pages_of(memory, "Shared_Dirty:") == PAGES - 120));
    CHECK(!close(to_parent[1]) && read(to_parent[0], text, 1) == 1);
    memset(memory + 1000 * PAGE, 2, 100 * PAGE);
    CHECK(write(to_child[1], "", 1) == 1);
    EXITS(0, child);
    CHECK(pages_of(memory, "Private_Dirty:") == PAGES);
}

static void clear_refs_restarts_the_working_set(void) {
    const char *path = "/proc/self/clear_refs";
    char *memory = memset(map_alone(64, ANON, -1), 1, 64 * PAGE);
    CHECK(store(path, "3") == 1 && pages_of(memory, "Referenced:") == 64);
    CHECK(store(path, "1\n") == 2 && !pages_of(memory, "Referenced:") && pages_of(memory, "Rss:") == 64);
    memset(memory, 2, 5 * PAGE);
    /* Linux may leave the old entries in the TLB, and then misses these accesses. */
    CHECK(pages_of(memory, "Referenced:") == 5 || !is_pagoda());
    CHECK(store(path, "2") == 1 && !pages_of(memory, "Referenced:"));
    FAILS(store(path, "6"), EINVAL);
    FAILS(store(path, "all"), EINVAL);

    CHECK(!munmap(memset(map(4096, ANON), 1, 4096 * PAGE), 4096 * PAGE));
    while (field(load("/proc/self/status"), "VmRSS:") > 8192) nap(1);
    CHECK(field(text + 1, "VmHWM:") > 12288);
    /* A table that munmap has unlinked counts until every CPU has flushed it. */
    for (; field(load("/proc/self/status"), "VmHWM:") > 8192; nap(1)) CHECK(store(path, "5") == 1);
}

enum { ALICE = 1000, BOB = 1001 };

static off_t offset_of(const void *address) { return (uintptr_t)address; }

static pid_t once_stopped(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    return child;
}

static void run_again(int user) {
    int program = open("/proc/self/exe", O_RDONLY);
    CHECK(!setgid(user) && !setuid(user));
    execve(path_of("/proc/self/fd/%d", program), (char *[]){"again", "--stop", 0}, (char *[]){"A=1", "B=2", 0});
    _exit(1);
}

static void mem_reaches_another_process(void) {
    char *memory = memset(map(2048, ANON), 'a', 1024 * PAGE), *middle = memory + 600 * PAGE - 2, bytes[8];
    CHECK(!munmap(memory + 2047 * PAGE, PAGE));
    pid_t child = once_stopped(CHILD(raise(SIGSTOP); CHECK(!memcmp(middle - 1, "awxyza", 6))));
    int fd = open(path_of("/proc/%d/mem", child), O_RDWR);
    CHECK(pwrite(fd, "wxyz", 4, offset_of(middle)) == 4 && !memcmp(middle, "aaaa", 4));
    CHECK(pread(fd, bytes, 6, offset_of(middle - 1)) == 6 && !memcmp(bytes, "awxyza", 6));
    CHECK(pread(fd, bytes, 8, offset_of(memory + 2047 * PAGE - 3)) == 3 && !memcmp(bytes, "\0\0\0", 3));
    CHECK(pwrite(fd, bytes, 8, offset_of(memory + 2047 * PAGE - 3)) == 3);
    FAILS(pread(fd, bytes, 1, offset_of(memory + 2047 * PAGE)), EIO);
    FAILS(pwrite(fd, bytes, 1, 0), EIO);
    FAILS(pread(fd, bytes, 1, 1LL << 62), EIO);
    FAILS(pread(fd, memory + 2047 * PAGE, 1, offset_of(memory)), EFAULT);
    CHECK(!kill(child, SIGCONT));
    EXITS(0, child);

    char *readable = mmap(0, PAGE, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK((fd = open("/proc/self/mem", O_RDWR)) >= 0 && pread(fd, bytes, 1, offset_of(readable)) == 1);
    FAILS(pwrite(fd, "x", 1, offset_of(readable)), EIO);
}

static long read_from(pid_t pid, const char *name, off_t offset) {
    int fd = open(path_of("/proc/%d/%s", pid, name), O_RDONLY);
    return fd < 0 ? -1 : pread(fd, text, 64, offset);
}

static void a_program_that_may_only_be_run_keeps_its_memory_secret(void) {
    NEEDS(!geteuid());
    char path[] = "/tmp/secret-XXXXXX";
    int program = open("/proc/self/exe", O_RDONLY), copy = mkstemp(path);
    for (long len; (len = read(program, text, 4096)) > 0;) CHECK(write(copy, text, len) == len);
    CHECK(!fchmod(copy, 0711) && !close(copy));
    pid_t alice = once_stopped(CHILD(CHECK(!setgid(ALICE) && !setuid(ALICE)); execl(path, path, "--stop", (char *)0)));
    EXITS(0, CHILD(CHECK(!setgid(ALICE) && !setuid(ALICE)); FAILS(read_from(alice, "mem", offset_of(text)), EACCES)));
    end_child(alice);
    CHECK(!unlink(path));
}

static void only_its_user_reads_a_process(void) {
    NEEDS(!geteuid());
    pid_t alice = once_stopped(CHILD(run_again(ALICE)));
    CHECK(read_from(alice, "environ", 0) == 8 && !memcmp(text, "A=1\0B=2", 8));
    CHECK(read_from(alice, "environ", 5) == 3 && read_from(alice, "environ", 9) == 0);
    EXITS(0, CHILD(CHECK(!setgid(ALICE) && !setuid(ALICE) && read_from(alice, "environ", 0) == 8)));
    EXITS(0, CHILD(
        CHECK(!setgid(BOB) && !setuid(BOB));
        FAILS(read_from(alice, "environ", 0), EACCES);
        FAILS(read_from(alice, "mem", offset_of(text)), EACCES);
        FAILS(read_from(alice, "smaps", 0), EACCES);
        FAILS(open(path_of("/proc/%d/clear_refs", alice), O_WRONLY), EACCES)));
    end_child(alice);

    /* One can become root again, and the other still has what it read as root. */
    pid_t former_roots[] = {
        once_stopped(CHILD(CHECK(!setgid(ALICE) && !seteuid(ALICE)); raise(SIGSTOP))),
        once_stopped(CHILD(CHECK(!setgid(ALICE) && !setuid(ALICE)); raise(SIGSTOP))),
    };
    for (size_t i = 0; i < COUNT(former_roots); i++) {
        EXITS(0, CHILD(
            CHECK(!setgid(ALICE) && !setuid(ALICE));
            FAILS(read_from(former_roots[i], "mem", offset_of(text)), EACCES);
            FAILS(read_from(former_roots[i], "environ", 0), EACCES)));
        end_child(former_roots[i]);
    }
}

static void sys_states_the_kernels_limits(void) {
    struct utsname name;
    CHECK(!uname(&name) && !strcmp(load("/proc/sys/kernel/osrelease"), strcat(name.release, "\n")));
    CHECK(atol(load("/proc/sys/kernel/pid_max")) > getpid() && atol(load("/proc/sys/kernel/threads-max")) > 1);
    CHECK(atol(load("/proc/sys/vm/max_map_count")) >= 65530 && atol(load("/proc/sys/net/core/somaxconn")) > 0);
    char boot[64];
    CHECK(strlen(strcpy(boot, load("/proc/sys/kernel/random/boot_id"))) == 37 && boot[8] == '-' && boot[14] == '4');
    CHECK(!strcmp(boot, load("/proc/sys/kernel/random/boot_id")) && !strcmp(load("/sys/class/net/lo/mtu"), "65536\n"));
    char *lowest = (char *)atol(load("/proc/sys/vm/mmap_min_addr"));
    NEEDS(is_pagoda()); /* Linux lets root map below it. */
    FAILS(mmap(lowest - PAGE, PAGE, RW, ANON | MAP_FIXED_NOREPLACE, -1, 0), EPERM);
    CHECK(mmap(lowest, PAGE, RW, ANON | MAP_FIXED_NOREPLACE, -1, 0) == lowest || errno == EEXIST);
    FAILS(open("/proc/sys/vm/max_map_count", O_WRONLY), EACCES);
}

static void cpus_have_a_topology(void) {
    char present[64];
    strcpy(present, load("/sys/devices/system/cpu/present"));
    CHECK(present[0] == '0' && atol(load("/sys/devices/system/cpu/kernel_max")) + 1 >= sysconf(_SC_NPROCESSORS_ONLN));
    for (int cpu = 0; cpu < sysconf(_SC_NPROCESSORS_ONLN) && cpu < 32; cpu++) {
        unsigned long masks[2];
        for (int i = 0; i < 2; i++) {
            char *mask = load(path_of("/sys/devices/system/cpu/cpu%d/topology/%s_siblings", cpu, i ? "core" : "thread"));
            masks[i] = strtoul(strchr(mask, ',') ? strrchr(mask, ',') + 1 : mask, 0, 16);
        }
        CHECK(masks[0] >> cpu & 1 && !(masks[0] & ~masks[1]));
    }
#ifdef __x86_64__
    CHECK(strstr(load("/proc/cpuinfo"), "\nvendor_id\t: ") && strstr(text, " sse2 ") && strstr(text, " lm"));
#endif
}

static long timer_interrupts(void) {
    char *at = strstr(load("/proc/interrupts"), "LOC:"), *end;
    long sum = 0;
    CHECK(at && strstr(text, " CPU0 ") && strstr(text, "TLB:"));
    for (at += 4; sum += strtol(at, &end, 10), end != at;) at = end;
    return sum;
}

static void interrupts_are_counted(void) {
    long all = field(load("/proc/stat"), "intr "), ticks = timer_interrupts();
    while (timer_interrupts() < ticks + 5) nap(1);
    CHECK(field(load("/proc/stat"), "intr ") >= all + 5);
}

static void what_is_missing_is_named(void) {
    NEEDS(is_pagoda());
    int file = memfd_create("plain", 0), terminal = open("/dev/ptmx", O_RDWR), value = 1;
    long before = field(load("/proc/vmstat"), "syscall_unsupported ");
    CHECK(!isatty(file) && access("/proc/4194303/stat", F_OK) && access("/proc/self/fd/999", F_OK) && access("/tmp/absent", F_OK));
    CHECK(field(load("/proc/vmstat"), "syscall_unsupported ") == before);
    FAILS(ioctl(file, FIOQSIZE, text), ENOTTY);
    FAILS(ioctl(file, 0x1234), ENOTTY);
    FAILS(ioctl(terminal, 0x1234), ENOTTY);
    FAILS(setsockopt(socket(AF_INET, SOCK_STREAM, 0), SOL_SOCKET, SO_MARK, &value, sizeof value), ENOPROTOOPT);
    FAILS(open(path_of("/proc/self/task/%d/absent", getpid()), O_RDONLY), ENOENT);
    FAILS(openat(open("/sys", O_RDONLY), "no such//thing\n", O_RDONLY), ENOENT);
    FAILS(access("/sys/devices/system/cpu/cpu0/absent", F_OK), ENOENT);
    char *list = load("/proc/unsupported");
    CHECK(field(list, "ioctl:request=FIOQSIZE ") == 1 && field(list, "ioctl:request=0x1234 ") == 2);
    CHECK(field(list, "socket:option=SO_MARK ") == 1 && field(list, "/proc/N/task/N/absent ") == 1);
    CHECK(field(list, "/sys/no?such/thing? ") == 1 && field(list, "/sys/devices/system/cpu/cpuN/absent ") == 1);

    /* No flood of one kind keeps another from being named. */
    for (int i = 0; i < 1000; i++) CHECK(ioctl(file, 0x10000 + i * 0x10000) && access(path_of("/proc/x%d-%080d", i, 0), F_OK));
    FAILS(open("/tmp", O_TMPFILE | O_RDWR, 0600), EOPNOTSUPP);
    CHECK(field(load("/proc/unsupported"), "open:O_TMPFILE ") && field(list, "ioctl:request ") > 900 && field(list, "other ") > 900);
}

static long copy_with(pid_t pid, int writes, struct iovec ours, struct iovec first, struct iovec second) {
    return (writes ? process_vm_writev : process_vm_readv)(pid, &ours, 1, (struct iovec[]){first, second}, 2, 0);
}

static void a_call_reaches_another_process(void) {
    char *memory = memset(map(3, ANON), 'a', 3 * PAGE), *edge = memory + 2 * PAGE, bytes[8] = "wxyz";
    struct iovec none = {0, 0}, across = {memory + PAGE - 1, 3}, start = {memory, 1};
    CHECK(!mprotect(edge, PAGE, PROT_READ));
    pid_t child = once_stopped(CHILD(raise(SIGSTOP); CHECK(*memory == 'z' && !memcmp(memory + PAGE - 2, "awxya", 5))));
    CHECK(copy_with(child, 1, (struct iovec){bytes, 8}, across, start) == 4 && *memory == 'a');
    CHECK(copy_with(child, 0, (struct iovec){bytes, 3}, start, across) == 3 && !memcmp(bytes, "zwx", 3));
    CHECK(copy_with(child, 1, (struct iovec){bytes, 8}, (struct iovec){edge - 2, 8}, none) == 2);
    FAILS(copy_with(child, 1, (struct iovec){bytes, 8}, (struct iovec){edge, 1}, none), EFAULT);
    FAILS(copy_with(child, 0, (struct iovec){bytes, 8}, (struct iovec){(void *)-2L, 1}, none), EFAULT);
    FAILS(copy_with(child, 0, (struct iovec){edge, 8}, start, none), EFAULT);
    FAILS(process_vm_readv(child, &start, 1, &start, 1, 1), EINVAL);
    if (!geteuid()) EXITS(0, CHILD(CHECK(!setuid(BOB)); FAILS(copy_with(child, 0, start, start, none), EPERM)));
    CHECK(!kill(child, SIGCONT));
    EXITS(0, child);
    FAILS(copy_with(child, 0, start, start, none), ESRCH);
}

static void a_process_chooses_whether_its_user_can_read_it(void) {
    NEEDS(!geteuid());
    CHECK(prctl(PR_GET_DUMPABLE) == 1 && !setgid(ALICE) && !setuid(ALICE) && prctl(PR_GET_DUMPABLE) != 1);
    FAILS(prctl(PR_SET_DUMPABLE, 2L), EINVAL);
    for (long dumpable = 1; dumpable >= 0; dumpable--) {
        CHECK(!prctl(PR_SET_DUMPABLE, dumpable));
        pid_t child = once_stopped(CHILD(CHECK(prctl(PR_GET_DUMPABLE) == dumpable); raise(SIGSTOP)));
        CHECK(read_from(child, "mem", offset_of(text)) == (dumpable ? 64 : -1));
        end_child(child);
    }
}

static char **arguments;

/* Servers write what each worker is doing over its arguments, and on into its environment. */
static void cmdline_shows_a_title(void) {
    char *start = arguments[0];
    long len = read_from(getpid(), "cmdline", 0);
    NEEDS(len < 60 && environ[0] == start + len && strlen(environ[0]) > 2);
    *start = '@';
    CHECK(read_from(getpid(), "cmdline", 0) == len && *text == '@' && read_from(getpid(), "cmdline", len) == 0);
    memset(start, 'x', len + 2);
    start[len + 2] = 0;
    CHECK(read_from(getpid(), "cmdline", 0) == len + 3 && !strcmp(text, start));
    CHECK(read_from(getpid(), "cmdline", len) == 3 && !strcmp(text, "xx"));
}

static const struct test_case cases[] = {
    CASE(threads_have_directories),
    CASE(smaps_counts_pages_by_kind),
    CASE(a_large_read_of_smaps_ends_with_a_whole_mapping),
    CASE(a_childs_private_pages_are_those_that_were_copied),
    CASE(clear_refs_restarts_the_working_set),
    CASE(mem_reaches_another_process),
    CASE(a_program_that_may_only_be_run_keeps_its_memory_secret),
    CASE(only_its_user_reads_a_process),
    CASE(sys_states_the_kernels_limits),
    CASE(cpus_have_a_topology),
    CASE(interrupts_are_counted),
    CASE(what_is_missing_is_named),
    CASE(a_call_reaches_another_process),
    CASE(a_process_chooses_whether_its_user_can_read_it),
    CASE(cmdline_shows_a_title),
};

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "--stop")) return raise(SIGSTOP);
    arguments = argv;
    return RUN(cases, argc, argv);
}
