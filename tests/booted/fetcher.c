/* Uses the files that tests/booted/shares.rs shares with the guest. Its argument names one case.
 * Each page of a numbered file starts with its own number. */
#include "../programs/check.h"
#include <dirent.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>

static int opened(const char *path, int flags) {
    int file = open(path, flags, 0644);
    CHECK(file >= 0);
    return file;
}

static volatile uint32_t *mapped(int file, long pages, int rights, int flags) {
    void *memory = mmap(0, pages * PAGE, rights, flags, file, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

#define WORD(memory, page) (memory)[(page) * (PAGE / sizeof(uint32_t))]

static uint32_t word_at(int file, long page) {
    uint32_t word;
    CHECK(pread(file, &word, sizeof word, page * PAGE) == sizeof word);
    return word;
}

/* Counts a folder's entries, whose inode numbers must be those that `stat` gives. */
static int entries(const char *path) {
    DIR *folder = opendir(path);
    int count = 0;
    CHECK(folder);
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct stat facts;
        if (entry->d_name[0] == '.') continue;
        CHECK(!fstatat(dirfd(folder), entry->d_name, &facts, 0) && facts.st_ino == entry->d_ino);
        count++;
    }
    return count;
}

/* A second file of the same number would take the first one's name with it when it went. */
static void racing_lookups_make_one_file(void) {
    int gate[2];
    char byte;
    CHECK(!pipe(gate));
    for (int child = 0; child < 4; child++) CHILD(close(gate[1]); CHECK(!read(gate[0], &byte, 1)); opened("cut", O_RDONLY));
    close(gate[1]);
    for (int child = 0; child < 4; child++) EXITS(0, -1);
    mapped(opened("cut", O_RDONLY), 1, PROT_READ, MAP_SHARED);
    FILE *maps = fopen("/proc/self/maps", "r");
    int named = 0;
    for (char line[256]; fgets(line, sizeof line, maps);) named += !!strstr(line, "/cut\n");
    CHECK(named == 1);
}

static void ordinary(void) {
    CHECK(!chdir("/data"));
    /* Several processes fetch the same names and pages at once. */
    for (int child = 0; child < 3; child++) CHILD(CHECK(entries("full") == 301 && word_at(opened("mapped", O_RDONLY), 50) == 50));
    for (int child = 0; child < 3; child++) EXITS(0, -1);
    racing_lookups_make_one_file();

    int file = opened("mapped", O_RDWR);
    volatile uint32_t *shared = mapped(file, 101, RW, MAP_SHARED), *own = mapped(file, 100, RW, MAP_PRIVATE);
    CHECK(WORD(shared, 3) == 3 && READING(&WORD(shared, 100)) == SIGBUS);
    EXITS(0, CHILD(WORD(shared, 3) = 1003; WORD(shared, 90) = 1090));
    WORD(own, 4) = 1004;
    CHECK(word_at(file, 3) == 1003 && word_at(file, 90) == 1090 && word_at(file, 4) == 4 && WORD(own, 90) == 1090);
    CHECK(pwrite(file, "x", 1, 30 * PAGE + 9) == 1 && word_at(file, 30) == 30);

    file = opened("cut", O_RDWR);
    CHECK(!ftruncate(file, 40 * PAGE + 4) && !ftruncate(file, 100 * PAGE));
    CHECK(word_at(file, 39) == 39 && word_at(file, 40) == 40 && word_at(file, 41) == 0 && word_at(file, 99) == 0);
    file = opened("punched", O_RDWR);
    CHECK(!fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 20 * PAGE + 4, 30 * PAGE));
    for (long page = 0; page < 100; page++) CHECK(word_at(file, page) == (page > 20 && page <= 50 ? 0 : (uint32_t)page));

    FAILS(rmdir("renamed"), ENOTEMPTY);
    FAILS(open("program", O_CREAT | O_EXCL, 0644), EEXIST);
    CHECK(!rename("renamed", "empty") && entries("empty") == 1 && !unlink("empty/file") && !rmdir("empty"));
    FAILS(access("renamed", F_OK), ENOENT);
    CHECK(entries(".") == 5);
}

/* The file is larger than RAM. Pages that have been written must outlast those that have not. */
static void large(void) {
    int file = opened("/big", O_RDWR);
    long pages = lseek(file, 0, SEEK_END) / PAGE;
    volatile uint32_t *shared = mapped(file, pages, RW, MAP_SHARED), word = 77;
    CHECK(WORD(shared, 1) == 1 && pwrite(file, (void *)&word, sizeof word, 2 * PAGE) == sizeof word);
    WORD(shared, 0) = WORD(shared, 1) = word;
    CHILD(for (long page = 3; page < pages; page++) CHECK(WORD(shared, page) == (uint32_t)page));
    for (long page = 3; page < pages; page++) CHECK(word_at(file, page) == (uint32_t)page);
    EXITS(0, -1);
    for (long page = 0; page < pages; page++) CHECK(WORD(shared, page) == (page < 3 ? word : (uint32_t)page));
}

/* Takes memory until it is killed, and keeps using the file meanwhile. */
static void grow(void) {
    volatile uint32_t *shared = mapped(opened("/big", O_RDONLY), 1024, PROT_READ, MAP_SHARED);
    for (long page = 0;; page = (page + 1) % 1024) *map(1, ANON) = WORD(shared, page);
}

/* The host changes the files while this waits for a line. */
static void changed(void) {
    const char *names[] = {"/data/removed", "/data/cut", "/data/replaced"};
    int files[COUNT(names)];
    char byte;
    for (size_t at = 0; at < COUNT(names); at++) files[at] = opened(names[at], O_RDONLY);
    CHECK(word_at(files[1], 1) == 1 && !access("/data/folder", F_OK));
    CHECK(word_at(opened("/data/first-name", O_RDONLY), 1) == 1);
    int linked = opened("/data/second-name", O_RDONLY);
    CHECK(write(1, "\n", 1) == 1 && read(0, &byte, 1) == 1);
    for (size_t at = 0; at < COUNT(names); at++) {
        FAILS(pread(files[at], &byte, 1, 90 * PAGE), EIO);
        volatile uint32_t *memory = mapped(files[at], 100, PROT_READ, MAP_PRIVATE);
        CHECK(READING(&WORD(memory, 90)) == SIGBUS);
    }
    CHECK(word_at(files[1], 1) == 1);
    FAILS(open("/data/unseen", O_RDONLY), ENOENT);
    FAILS(open("/data/folder/file", O_RDONLY), ENOENT);
    CHECK(!rmdir("/data/folder") && word_at(linked, 90) == 90);
}

/* Prints the user, the group and the environment. */
static int user(void) {
    CHECK(getuid() && getuid() == geteuid() && getgid() && getgid() == getegid());
    FAILS(setuid(0), EPERM);
    FAILS(open("/etc/passwd", O_WRONLY), EACCES);
    opened("own", O_RDWR), opened("made", O_CREAT | O_WRONLY), opened("/proc/self/fd/1", O_WRONLY);
    printf("%s %s\n", getpwuid(getuid())->pw_name, getgrgid(getgid())->gr_name);
    for (char **variable = environ; *variable; variable++) puts(*variable);
    return 0;
}

int main(int argc, char **argv) {
    const struct test_case cases[] = {CASE(ordinary), CASE(large), CASE(changed)};
    CHECK(argc == 2);
    if (!strcmp(argv[1], "grow")) grow();
    return strcmp(argv[1], "user") ? RUN(cases, argc, argv) : user();
}
