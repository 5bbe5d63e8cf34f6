/* /proc keeps Linux's formats, and shows Pagoda's counters and settings. */
#include "check.h"
#include "proc-text.h"
#include <dirent.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#define PRESENT (1ULL << 63)
#define FILE_PAGE (1ULL << 61)
#define FRAME ((1ULL << 55) - 1)

static char **arguments;

static long field(const char *path, const char *name) {
    char key[64];
    sprintf(key, "\n%s", name);
    char *line = strstr(load(path) - 1, key);
    CHECK(line);
    return atol(line + strlen(key));
}
static char *of(pid_t pid, const char *name) { static char path[64]; sprintf(path, "/proc/%d/%s", pid, name); return path; }
static int lists(const char *path, const char *name) {
    DIR *directory = opendir(path);
    int found = 0;
    CHECK(directory);
    for (struct dirent *entry; (entry = readdir(directory));) found += !strcmp(entry->d_name, name);
    return !closedir(directory) && found == 1;
}
static long store(const char *path, const char *value) { return write(open(path, O_WRONLY | O_TRUNC), value, strlen(value)); }

static void machine(void) {
    long total = field("/proc/meminfo", "MemTotal:"), unused = field("/proc/meminfo", "MemFree:");
    CHECK(0 < unused && unused < total && field("/proc/meminfo", "PageTables:") > 0);
    char line[64];
    CHECK(sprintf(line, "MemTotal:       %8ld kB\n", total) && strstr(text, line));
    long faults = field("/proc/vmstat", "pgfault ");
    memset(map(1000, ANON), 1, 1000 * PAGE);
    CHECK(field("/proc/vmstat", "pgfault ") > faults);
    int cpus = 0;
    for (char *at = load("/proc/cpuinfo") - 1; (at = strstr(at, "\nprocessor\t: ")); at++) cpus++;
    CHECK(cpus > 0 && cpus == sysconf(_SC_NPROCESSORS_ONLN));
    double before = atof(load("/proc/uptime"));
    usleep(30000);
    CHECK(atof(load("/proc/uptime")) >= before + 0.015);
}

static void identity(void) {
    char path[PATH_MAX] = "", state;
    int pid, parent, fields = 1;
    CHECK(readlink("/proc/self", path, sizeof path) > 0 && atoi(path) == getpid() && lists("/proc", path));
    CHECK(lists("/proc", "meminfo") && lists("/proc/self", "maps") && lists("/proc/self/..", "self"));
    CHECK(field("/proc/self/status", "Pid:") == getpid() && field("/proc/self/status", "PPid:") == getppid());
    CHECK(field("/proc/self/status", "Threads:") == 1 && !strcmp(load("/proc/self/cmdline"), arguments[0]));
    CHECK(!prctl(PR_SET_NAME, "renamed") && !strcmp(load("/proc/self/comm"), "renamed\n"));
    CHECK(sscanf(load("/proc/self/stat"), "%d (renamed) %c %d", &pid, &state, &parent) == 3);
    CHECK(pid == getpid() && state == 'R' && parent == getppid());
    for (char *at = text; *at; at++) fields += *at == ' ';
    CHECK(fields == 52);
    struct stat named, linked;
    CHECK(readlink("/proc/self/exe", path, sizeof path) > 0 && path[0] == '/');
    CHECK(!stat(path, &named) && !stat("/proc/self/exe", &linked) && S_ISREG(named.st_mode) && named.st_ino == linked.st_ino);
}

static void other_processes(void) {
    pid_t child = CHILD(pause());
    CHECK(field(of(child, "status"), "PPid:") == getpid() && strstr(load(of(child, "maps")), "[stack]"));
    int status = open(of(child, "status"), O_RDONLY);
    siginfo_t ended;
    CHECK(!kill(child, SIGKILL) && !waitid(P_PID, child, &ended, WEXITED | WNOWAIT));
    CHECK(strstr(load(of(child, "status")), "\nState:\tZ (zombie)\n") && !*load(of(child, "maps")));
    CHECK(waitpid(child, 0, 0) == child);
    FAILS(read(status, text, 1), ESRCH);
    FAILS(open(of(child, "status"), O_RDONLY), ENOENT);
    FAILS(open("/proc/01", O_RDONLY), ENOENT);
    FAILS(open("/proc/+1", O_RDONLY), ENOENT);
}

static void memory_use(void) {
    long size = field("/proc/self/status", "VmSize:"), resident = field("/proc/self/status", "VmRSS:");
    long tables = field("/proc/self/status", "VmPTE:"), pages, resident_pages;
    char *p = map(8192, ANON);
    CHECK(field("/proc/self/status", "VmSize:") == size + 32768);
    memset(p, 1, 4096 * PAGE);
    CHECK(labs(field("/proc/self/status", "VmRSS:") - resident - 16384) < 4096);
    CHECK(sscanf(load("/proc/self/statm"), "%ld %ld", &pages, &resident_pages) == 2);
    CHECK(pages * 4 == size + 32768 && labs(resident_pages - resident / 4 - 4096) < 1024);
    CHECK(field("/proc/self/status", "VmPTE:") >= tables + 28);
}

static void maps(void) {
    char name[] = "/tmp/proc-XXXXXX", line[256];
    int fd = mkstemp(name);
    struct stat s;
    char *p = map(5, ANON), *file = mmap(p + 3 * PAGE, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 2 * PAGE);
    CHECK(file != MAP_FAILED && !fstat(fd, &s) && !mprotect(p + PAGE, PAGE, PROT_READ | PROT_EXEC));
    sprintf(line, "\n%08lx-%08lx r-xp 00000000 00:00 0 \n", (long)p + PAGE, (long)p + 2 * PAGE);
    CHECK(strstr(load("/proc/self/maps"), line));
    sprintf(line, "\n%08lx-%08lx r--s 00002000 ", (long)file, (long)file + PAGE);
    char *found = strstr(text, line);
    unsigned long inode;
    CHECK(found && sscanf(found + strlen(line), "%*x:%*x %lu", &inode) == 1 && inode == s.st_ino);
    CHECK(!strncmp(found + 1 + 25 + 6 * sizeof(void *), name, strlen(name)));
    CHECK(sprintf(line, "%s-moved", name) && !rename(name, line) && strstr(load("/proc/self/maps"), line));
    CHECK(!rename(line, name) && !unlink(name) && sprintf(line, "%s (deleted)\n", name) && strstr(load("/proc/self/maps"), line));
}

static void maps_of_many_mappings(void) {
    enum { MAPPINGS = 65000 };
    char *p = map(MAPPINGS, ANON), line[512];
    for (long i = 1; i < MAPPINGS; i += 2) CHECK(!mprotect(p + i * PAGE, PAGE, PROT_READ));
    FILE *maps = fopen("/proc/self/maps", "r");
    unsigned long start, end, previous = 0, inside = 0;
    for (; fgets(line, sizeof line, maps); previous = end) {
        start = strtoul(line, 0, 16), end = strtoul(strchr(line, '-') + 1, 0, 16);
        CHECK(previous <= start && start < end);
        inside += end > (unsigned long)p && start < (unsigned long)p + MAPPINGS * PAGE;
    }
    CHECK(inside == MAPPINGS);
}

static void names_cannot_forge_lines(void) {
    CHECK(mmap(0, PAGE, PROT_READ, MAP_SHARED, memfd_create("x\nforged", 0), 0) != MAP_FAILED);
    CHECK(strstr(load("/proc/self/maps"), "/memfd:x\\012forged (deleted)\n"));
    CHECK(!prctl(PR_SET_NAME, "\\\nPid:\t0") && field("/proc/self/status", "Pid:") == getpid());
    CHECK(strstr(text, "\nName:\t\\\\\\nPid:\t0\n"));
    NEEDS(is_pagoda()); /* Linux prints this newline as it is. */
    CHECK(!strchr(load("/proc/self/stat"), '\n')[1] && !strchr(load("/proc/self/comm"), '\n')[1]);
}

static void seeking(void) {
    char whole[64], part[8];
    int fd = open("/proc/self/status", O_RDONLY);
    CHECK(read(fd, whole, 64) == 64 && pread(fd, part, 8, 5) == 8 && !memcmp(part, whole + 5, 8));
    CHECK(lseek(fd, 1 << 20, SEEK_SET) == 1 << 20 && read(fd, part, 8) == 0);
    CHECK(!prctl(PR_SET_NAME, "fresh") && lseek(fd, 0, SEEK_SET) == 0 && read(fd, whole, 12) == 12);
    CHECK(!memcmp(whole, "Name:\tfresh\n", 12));
}

static void pagemap(void) {
    int fd = open("/proc/self/pagemap", O_RDONLY), file = memfd_create("page", 0);
    char *p = map(4, ANON);
    uint64_t entries[4];
    CHECK(!ftruncate(file, PAGE));
    for (int i = 2; i < 4; i++) CHECK(mmap(p + i * PAGE, PAGE, RW, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED);
    p[0] = p[2 * PAGE] = p[3 * PAGE] = 1;
    off_t at = (uintptr_t)p / PAGE * 8;
    CHECK(lseek(fd, at, SEEK_SET) == at && read(fd, entries, 32) == 32);
    CHECK((entries[0] & (PRESENT | FILE_PAGE)) == PRESENT && !(entries[1] & PRESENT));
    CHECK((entries[2] & (PRESENT | FILE_PAGE)) == (PRESENT | FILE_PAGE));
    FAILS(pread(fd, entries, 8, at + 1), EINVAL);
    FAILS(pread(fd, entries, 7, at), EINVAL);
    CHECK(pread(fd, entries, 8, 1LL << 60) == 0);
    NEEDS(entries[0] & FRAME || is_pagoda()); /* Linux hides frames from users. */
    CHECK((entries[2] & FRAME) == (entries[3] & FRAME) && (entries[0] & FRAME) != (entries[2] & FRAME));
}

static void the_tree_is_fixed(void) {
    FAILS(creat("/proc/made", 0600), ENOENT);
    FAILS(mkdir("/proc/self/made", 0700), ENOENT);
    NEEDS(is_pagoda()); /* Linux's errors depend on the user, and the attempts are not harmless there. */
    FAILS(unlink("/proc/meminfo"), EPERM);
    FAILS(rename("/proc/meminfo", "/tmp/meminfo"), EXDEV);
    FAILS(link("/proc/self/maps", "/tmp/maps"), EXDEV);
    FAILS(rename("/proc", "/elsewhere"), EBUSY);
    FAILS(open("/proc/meminfo", O_WRONLY), EACCES);
}

static void counters(void) {
    NEEDS(is_pagoda());
    long own = field("/proc/self/vmstat", "fault_anonymous "), all = field("/proc/vmstat", "syscall_unsupported ");
    memset(map(100, ANON), 1, 100 * PAGE);
    CHECK(field("/proc/self/vmstat", "fault_anonymous ") >= own + 100);
    FAILS(fcntl(0, F_SETLEASE, F_RDLCK), EINVAL);
    CHECK(field("/proc/vmstat", "syscall_unsupported ") == all + 1 && field("/proc/unsupported", "fcntl:command=F_SETLEASE ") > 0);
}

static void settings(void) {
    NEEDS(is_pagoda());
    char original[32];
    strcpy(original, load("/proc/sys/vm/fork"));
    CHECK(store("/proc/sys/vm/fork", "copy\n") == 5 && !strcmp(load("/proc/sys/vm/fork"), "copy\n"));
    FAILS(store("/proc/sys/vm/fork", "sideways"), EINVAL);
    FAILS(store("/proc/sys/vm/fork", "\377"), EINVAL);
    FAILS(store("/proc/sys/vm/epoch_us", "1"), EINVAL);
    CHECK(!strcmp(load("/proc/sys/vm/fork"), "copy\n") && store("/proc/sys/vm/fork", original) > 0);
    CHECK(lists("/proc/sys/vm", "kpti") && field("/proc/sys/vm/ring_size", "") > 0);
    FAILS(open("/proc/sys/vm/kpti", O_WRONLY), EACCES);
    FAILS(creat("/proc/sys/vm/misspelt", 0644), ENOENT);
}

static const struct test_case cases[] = {
    CASE(machine), CASE(identity), CASE(other_processes), CASE(memory_use), CASE(maps), CASE(maps_of_many_mappings),
    CASE(names_cannot_forge_lines), CASE(seeking), CASE(pagemap), CASE(the_tree_is_fixed), CASE(counters), CASE(settings),
};

int main(int argc, char **argv) {
    arguments = argv;
    return argc > 2 || RUN(cases, argc, argv);
}
