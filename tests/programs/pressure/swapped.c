/* Cases for a small machine that has more swap than RAM. Give one case's name. */
#include "../check.h"
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

enum { GROUP = 8, GROUPS = 256, PAGEOUT = 21 };

static long total_pages;

static long vmstat(const char *name) {
    static char text[2 * PAGE];
    int file = open("/proc/vmstat", O_RDONLY);
    long len = read(file, text, sizeof text - 1);
    CHECK(len > 0 && !close(file));
    text[len] = 0;
    CHECK(strstr(text, name));
    return atol(strstr(text, name) + strlen(name));
}

/* With watermark_permille=150, eviction has started by 30% free and reservations last until 15%. */
static void a_swapped_page_ends_its_reservation(void) {
    char *sparse = map(GROUPS * GROUP, ANON);
    for (long group = 0; group < GROUPS; group++) sparse[group * GROUP * PAGE] = 1;
    CHECK(vmstat("nr_reserved_pages") >= (GROUPS - 1) * (GROUP - 1));
    while (vmstat("nr_reserved_pages") > GROUPS) {
        memset(map(64, ANON), 1, 64 * PAGE);
        while (vmstat("nr_free_pages") < total_pages * 28 / 100) nap(1);
    }
    CHECK(vmstat("pswpout") >= GROUPS - GROUPS / GROUP && !vmstat("swap_evicted_direct"));
    for (long group = 0; group < GROUPS; group++) CHECK(sparse[group * GROUP * PAGE] == 1);
}

/* None of them is cut short, though each needs more memory than is free. */
static void calls_wait_for_eviction(void) {
    enum { POPULATE_WRITE = 23 };
    long len = total_pages / 3 * PAGE;
    char *memory = map(2 * total_pages, ANON);
    memset(memory, 7, len);
    CHECK(!madvise(memory, 2 * total_pages * PAGE, POPULATE_WRITE));
    int file = open("/tmp/swapped", O_RDWR | O_CREAT, 0600);
    CHECK(file >= 0 && !unlink("/tmp/swapped") && write(file, memory, len) == len);
    CHECK(pread(file, memory + len, len, 0) == len && !memcmp(memory, memory + len, len));
    CHECK(memory[0] == 7 && memory[2 * len - 1] == 7 && !memory[2 * len]);
}

static long resident(char *memory, long pages) {
    long count = 0;
    for (unsigned char page; pages--; count += page & 1) CHECK(!mincore(memory + pages * PAGE, PAGE, &page));
    return count;
}

/* Locked now, on a later fault, and moved, among neighbours that are not. */
static void locked_pages_are_never_evicted(void) {
    char *memory = map(64, ANON), *lazy = map(2048, ANON) + 1024 * PAGE;
    CHECK(!mlock(memory, 32 * PAGE) && !syscall(SYS_mlock2, lazy, 16 * PAGE, 1));
    memset(memory, 1, 64 * PAGE), memset(lazy, 1, 16 * PAGE);
    char *moved = mremap(memory, 8 * PAGE, 16 * PAGE, MREMAP_MAYMOVE);
    EXITS(0, CHILD());
    CHECK(!munlock(memory + 24 * PAGE, 8 * PAGE));
    while (resident(memory + 24 * PAGE, 40)) memset(map(256, ANON), 1, 256 * PAGE);
    memset(map(total_pages / 2, ANON), 1, total_pages / 2 * PAGE);
    CHECK(resident(memory + 8 * PAGE, 16) == 16 && resident(lazy, 16) == 16 && resident(moved, 16) == 16);
    struct rusage before, after;
    CHECK(!getrusage(RUSAGE_SELF, &before) && memory[63 * PAGE] == 1 && !getrusage(RUSAGE_SELF, &after));
    CHECK(after.ru_majflt > before.ru_majflt);
}

static void stamp(char *memory, long pages) {
    for (long page = 0; page < pages; page++) *(long *)(memory + page * PAGE + 8) = ~page;
}

static int is_stamped(char *memory, long pages) {
    for (long page = 0; page < pages; page++)
        if (*(volatile long *)(memory + page * PAGE + 8) != ~page) return 0;
    return 1;
}

static long swap_used(void) {
    struct sysinfo info;
    CHECK(!sysinfo(&info));
    return (long long)(info.totalswap - info.freeswap) * info.mem_unit / PAGE;
}

/* Each reader writes under every table, so that it has tables of its own, and then stays alive. */
static void forked_readers_read_a_page_once_and_keep_sharing_it(void) {
    enum { READERS = 8 };
    long pages = total_pages / 4;
    char *memory = map(pages, ANON), byte;
    stamp(memory, pages);
    CHECK(!madvise(memory, pages * PAGE, PAGEOUT) && !resident(memory, pages));
    long before = vmstat("pswpin"), slots = swap_used();
    int done[2], leave[2];
    CHECK(!pipe(done) && !pipe(leave));
    pid_t readers[READERS];
    for (int reader = 0; reader < READERS; reader++)
        readers[reader] = CHILD({
            for (long page = 0; page < pages; page += 512) memory[page * PAGE] = 1;
            CHECK(is_stamped(memory, pages) && write(done[1], "", 1) == 1 && read(leave[0], &byte, 1) == 1);
            CHECK(!madvise(memory, pages * PAGE, PAGEOUT) && swap_used() < slots + pages / 8);
        });
    for (int reader = 0; reader < READERS; reader++) CHECK(read(done[0], &byte, 1) == 1);
    CHECK(vmstat("pswpin") - before < pages + pages / 8);
    CHECK(write(leave[1], memory, READERS) == READERS);
    for (int reader = 0; reader < READERS; reader++) EXITS(0, readers[reader]);
}

static void shared_memory_can_be_larger_than_ram(void) {
    long pages = total_pages * 5 / 4;
    int file = memfd_create("large", 0);
    CHECK(file >= 0 && !ftruncate(file, pages * PAGE));
    char *both[] = {map(pages, MAP_SHARED | MAP_ANONYMOUS), mmap(0, pages * PAGE, RW, MAP_SHARED, file, 0)};
    for (int at = 0; at < 2; at++) {
        EXITS(0, CHILD(stamp(both[at], pages)));
        CHECK(is_stamped(both[at], pages) && !munmap(both[at], pages * PAGE));
    }
    for (long page = 0, word; page < pages; page += 7)
        CHECK(pread(file, &word, sizeof word, page * PAGE + 8) == sizeof word && word == ~page);
    CHECK(!close(file) && swap_used() < total_pages / 2);
}

/* Every call that reaches a file's bytes finds them in swap. */
static void a_swapped_file_can_be_read_written_cut_and_punched(void) {
    enum { PAGES = 8 };
    static char expected[PAGES * PAGE], found[PAGES * PAGE];
    int file = memfd_create("small", 0), copy = memfd_create("copy", 0);
    memset(expected, 7, sizeof expected);
    CHECK(write(file, expected, sizeof expected) == sizeof expected);
    char *memory = mmap(0, sizeof expected, RW, MAP_SHARED, file, 0);
    CHECK(memory[0] == 7 && !madvise(memory, sizeof expected, PAGEOUT) && !resident(memory, PAGES));
    struct stat status;
    CHECK(!fstat(file, &status) && status.st_blocks == PAGES * PAGE / 512);

    CHECK(!ftruncate(file, 6 * PAGE + 100) && !ftruncate(file, PAGES * PAGE));
    memset(expected + 6 * PAGE + 100, 0, 2 * PAGE - 100);
    CHECK(!fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 2 * PAGE + 5, 2 * PAGE));
    memset(expected + 2 * PAGE + 5, 0, 2 * PAGE);
    CHECK(pwrite(file, "x", 1, 9) == 1);
    expected[9] = 'x';
    CHECK(sendfile(copy, file, &(off_t){0}, sizeof expected) == sizeof expected);
    CHECK(pread(copy, found, sizeof found, 0) == sizeof found && !memcmp(found, expected, sizeof found));
}

static char *interleaved;
enum { INTERLEAVED_PAGES = 2048 };

static void *read_alternate_pages(void *first) {
    for (long page = (long)first; page < INTERLEAVED_PAGES; page += 2)
        CHECK(*(volatile long *)(interleaved + page * PAGE + 8) == ~page);
    return 0;
}

static void reading_ahead_serves_threads_on_alternate_pages(void) {
    stamp(interleaved = map(INTERLEAVED_PAGES, ANON), INTERLEAVED_PAGES);
    CHECK(!madvise(interleaved, INTERLEAVED_PAGES * PAGE, PAGEOUT) && !resident(interleaved, INTERLEAVED_PAGES));
    long before = vmstat("pgmajfault");
    pthread_t even = start_thread(read_alternate_pages, 0), odd = start_thread(read_alternate_pages, (void *)1);
    join(even), join(odd);
    CHECK(vmstat("pgmajfault") - before < INTERLEAVED_PAGES / 5);
}

static const struct test_case cases[] = {
    CASE(forked_readers_read_a_page_once_and_keep_sharing_it), CASE(shared_memory_can_be_larger_than_ram),
    CASE(a_swapped_file_can_be_read_written_cut_and_punched), CASE(reading_ahead_serves_threads_on_alternate_pages),
    CASE(a_swapped_page_ends_its_reservation), CASE(calls_wait_for_eviction), CASE(locked_pages_are_never_evicted),
};

int main(int argc, char **argv) {
    struct sysinfo info;
    CHECK(!sysinfo(&info) && info.freeswap >= info.totalram && info.totalswap >= info.freeswap);
    total_pages = (long long)info.totalram * info.mem_unit / PAGE;
    return RUN(cases, argc, argv);
}
