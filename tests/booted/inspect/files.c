/* Pagoda's own files in /proc/PID: what they say, who may read them, and reading them in a race. */
#include "../../programs/check.h"
#include <sys/prctl.h>

#define STAGE ((char *)0x10000000)
static const char *const FILES[] = {"tables", "epochs", "reservations", "tokens", "walk/10000000"};
static char text[1 << 16];

/* Into `text`. Gives -1 if it cannot. */
static long load(pid_t pid, const char *name) {
    char path[64];
    sprintf(path, "/proc/%d/%s", pid, name);
    long fd = open(path, O_RDONLY), len = 0, got = -1;
    while (fd >= 0 && (got = read(fd, text + len, sizeof text - 1 - len)) > 0) len += got;
    if (fd >= 0) close(fd);
    text[len] = 0;
    return got < 0 ? -1 : len;
}

/* Whether the file has this text. */
#define SAYS(name, ...) ({ \
    char wanted_[128]; \
    sprintf(wanted_, __VA_ARGS__); \
    load(getpid(), name) > 0 && strstr(text, wanted_); \
})

static void stage(long pages) { CHECK(mmap(STAGE, pages * PAGE, RW, ANON | MAP_FIXED, -1, 0) == STAGE); }

static unsigned long frame_of(char *address) {
    uint64_t entry;
    int fd = open("/proc/self/pagemap", O_RDONLY);
    CHECK(pread(fd, &entry, 8, (uintptr_t)address / PAGE * 8) == 8 && entry >> 63 && !close(fd));
    return entry & 0xffffffff;
}

static void a_walk_agrees_with_pagemap(void) {
    stage(512);
    CHECK(SAYS("walk/10103abc", "\tnothing\t-\n") && !SAYS("tables", "\n0x10000000\t"));
    char *page = STAGE + 259 * PAGE;
    *page = 1;
    CHECK(SAYS("walk/10103abc", "\tframe %#lx rw-\t", frame_of(page)) && strstr(text, "\t259\t"));
    /* The second of the two first-level entries that make a link. */
    CHECK(sizeof(long) == 8 || (strstr(text, "\t257\t") && strstr(text, "425\ttable\tTable PXN Domain=1\n")));
    CHECK(!mprotect(page, PAGE, PROT_NONE) && SAYS("walk/10103000", " ---\t") && strstr(text, "parked"));
    FAILS(load(getpid(), sizeof(long) == 8 ? "walk/1000000000000" : "walk/80000000"), ENOENT);
    FAILS(load(getpid(), "walk/page"), ENOENT);
}

static void reservations_are_listed_in_order(void) {
    stage(20 * 512);
    for (int table = 19; table >= 0; table--) STAGE[table * 2 * MIB] = STAGE[table * 2 * MIB + 9 * PAGE] = 1;
    STAGE[PAGE] = 1;
    CHECK(!munmap(STAGE + PAGE, PAGE) && SAYS("reservations", "0x10000000\t%#lx\t#x......\n", frame_of(STAGE)));
    char *line = strstr(text, "0x10000000");
    for (int at = 0; at < 40; at++, line = strchr(line, '\n') + 1)
        CHECK((char *)strtoul(line, 0, 16) == STAGE + at / 2 * 2 * MIB + at % 2 * 8 * PAGE);
}

/* Runs a bundled command, and leaves what it prints in `text`. */
static int command(const char *line) {
    FILE *output = popen(line, "r");
    text[fread(text, 1, sizeof text - 1, output)] = 0;
    return WEXITSTATUS(pclose(output));
}

static void other_users_are_refused_as_by_pagemap(void) {
    CHECK(!setuid(1234));
    FAILS(load(1, "pagemap"), EACCES);
    for (size_t at = 0; at < COUNT(FILES); at++) {
        FAILS(load(1, FILES[at]), EACCES);
        CHECK(load(getpid(), FILES[at]) > 0);
    }
    CHECK(command("walk 1 0 2>&1") == 1 && !strcmp(text, "walk: process 1: permission denied\n"));
    CHECK(!command("tables 2>&1") && strstr(text, "other users' processes are left out: 2\n"));
    CHECK(command("set fork copy 2>&1") == 1 && !strcmp(text, "set: fork: permission denied\n"));
}

static void a_name_stays_text(void) {
    CHECK(!prctl(PR_SET_NAME, "a\033[2J\t\n\377") && !command("ps"));
    CHECK(strstr(text, "  a\\u{1b}[2J\\t\\n\xef\xbf\xbd\n"));
}

static void an_unmapping_process_shows_its_epochs(void) {
    CHECK(!command("set epoch_us 100000 && demo unmap"));
    do CHECK(!command("epochs unmapper"));
    while (!strstr(text, "  cpu1\n"));
    CHECK(!command("epochs 1") && !strchr(text, '\n')[1]);
    CHECK(!command("kill unmapper && set epoch_us 2000"));
}

static void *spin(void *unused) {
    for (pin(1);;) {}
    return unused;
}

static void churn(void) {
    start_thread(spin, 0);
    for (;;) {
        stage(1024);
        STAGE[0] = STAGE[2 * MIB] = 1;
        if (!fork()) _exit(STAGE[0] = 0);
        CHECK(!munmap(STAGE, 1024 * PAGE) && wait(0) > 0);
    }
}

/* The kernel's assertions and its leak check are the other half of this. */
static void reading_races_with_unmap_fork_and_exit(void) {
    for (int round = 0; round < 4; round++) {
        pid_t child = CHILD(churn());
        for (int at = 0; at < 200; at++) {
            if (at == 150) CHECK(!kill(child, SIGKILL));
            long len = load(child, FILES[at % COUNT(FILES)]);
            CHECK(len > 0 && text[len - 1] == '\n');
        }
        char path[64];
        sprintf(path, "/proc/%d/walk/10000000", child);
        int fd = open(path, O_RDONLY);
        KILLED(SIGKILL, child);
        CHECK(fd >= 0 && (read(fd, text, 1) == 1 || errno == ESRCH) && !close(fd));
        FAILS(load(child, "tables"), ENOENT);
    }
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        CASE(a_walk_agrees_with_pagemap),
        CASE(reservations_are_listed_in_order),
        CASE(other_users_are_refused_as_by_pagemap),
        CASE(a_name_stays_text),
        CASE(an_unmapping_process_shows_its_epochs),
        CASE(reading_races_with_unmap_fork_and_exit),
    };
    return RUN(cases, argc, argv);
}
