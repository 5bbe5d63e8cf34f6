/* Files, directories, descriptors, pipes and devices behave as on Linux. */
#include "check.h"
#include <dirent.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

/* musl's headers lack these. */
enum { NOREPLACE = 1, EXCHANGE = 2, RANGE_CLOEXEC = 4, NR_CLOSE_RANGE = 436 };

static char buffer[1 << 17];
static void *volatile unmapped = (void *)8;

/* Gives the case an empty directory to work in. */
static void enter(void) { char name[] = "XXXXXX"; CHECK(mkdtemp(name) && !chdir(name)); }
static int create(const char *path, const char *text) {
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
    CHECK(fd >= 0 && write(fd, text, strlen(text)) == (long)strlen(text));
    return fd;
}
static int holds(const char *path, const char *text) {
    int fd = open(path, O_RDONLY);
    long length = read(fd, buffer, sizeof buffer);
    return !close(fd) && length == (long)strlen(text) && !memcmp(buffer, text, length);
}
static struct stat about(const char *path) { struct stat s; CHECK(!lstat(path, &s)); return s; }
static long rename2(const char *from, const char *to, int flags) { return syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, flags); }
static int events(int fd, int wanted) { struct pollfd p = {fd, wanted, -1}; CHECK(poll(&p, 1, 0) == !!p.revents); return p.revents; }
static long millis(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec * 1000 + t.tv_nsec / 1000000; }
/* The end of a writable page that is followed by one with no rights. */
static char *cliff(void) {
    char *p = mmap(0, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(p != MAP_FAILED && !mprotect(p + PAGE, PAGE, PROT_NONE));
    return p + PAGE;
}
static volatile int signals;
static void count_signal(int number) { signals += number > 0; }
static void catch(int number) { CHECK(!sigaction(number, &(struct sigaction){.sa_handler = count_signal}, 0)); }

static void read_write_and_seek(void) {
    enter();
    int fd = create("f", "hello world");
    CHECK(read(fd, buffer, 1) == 0 && lseek(fd, -5, SEEK_CUR) == 6);
    CHECK(read(fd, buffer, 99) == 5 && !memcmp(buffer, "world", 5));
    CHECK(pwrite(fd, "J", 1, 0) == 1 && pread(fd, buffer, 2, 0) == 2 && !memcmp(buffer, "Je", 2));
    CHECK(lseek(fd, 0, SEEK_CUR) == 11 && lseek(fd, 3 * PAGE, SEEK_END) == 3 * PAGE + 11);
    CHECK(write(fd, "", 0) == 0 && about("f").st_size == 11);
    CHECK(write(fd, "!", 1) == 1 && pread(fd, buffer, sizeof buffer, 11) == 3 * PAGE + 1);
    for (int i = 0; i < 3 * PAGE; i++) CHECK(!buffer[i]);
    FAILS(lseek(fd, -1, SEEK_SET), EINVAL);
    FAILS(lseek(fd, INT64_MAX, SEEK_CUR), EINVAL);
    FAILS(lseek(fd, 0, 99), EINVAL);
    FAILS(lseek(fd, 1 << 20, SEEK_DATA), ENXIO);
    FAILS(pread(fd, buffer, 1, -1), EINVAL);
    FAILS(pwrite(fd, buffer, 2, INT64_MAX), EINVAL);
    FAILS(write(open("f", O_RDONLY), "x", 1), EBADF);
    FAILS(read(open("f", O_WRONLY), buffer, 1), EBADF);
    FAILS(read(open("f", O_PATH), buffer, 1), EBADF);
    FAILS(read(open(".", O_RDONLY), buffer, 1), EISDIR);
    FAILS(read(-1, buffer, 1), EBADF);
    CHECK(!fsync(fd) && !fdatasync(fd));
}

static void syncing_checks_its_arguments(void) {
    enter();
    int fd = create("f", "text"), path = open("f", O_PATH), ends[2];
    int all = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    CHECK(!pipe(ends) && !sync_file_range(fd, 0, 0, all) && !sync_file_range(fd, 1LL << 31, 1LL << 31, 0));
    CHECK(!sync_file_range(open(".", O_RDONLY), 0, 0, all) && !syncfs(fd) && !syncfs(ends[0]) && !readahead(fd, 0, PAGE));
    FAILS(sync_file_range(fd, 0, 0, 8), EINVAL);
    FAILS(sync_file_range(fd, -1, 2, all), EINVAL);
    FAILS(sync_file_range(fd, 2, -1, all), EINVAL);
    FAILS(sync_file_range(fd, INT64_MAX, 1, all), EINVAL);
    FAILS(sync_file_range(ends[1], 0, 0, all), ESPIPE);
    FAILS(sync_file_range(open("/dev/null", O_WRONLY), 0, 0, all), ESPIPE);
    FAILS(sync_file_range(path, 0, 0, all), EBADF);
    FAILS(syncfs(path), EBADF);
    FAILS(readahead(open("f", O_WRONLY), 0, PAGE), EBADF);
    FAILS(readahead(ends[0], 0, PAGE), EINVAL);
    CHECK(posix_fadvise(fd, 0, -1, POSIX_FADV_NORMAL) == EINVAL && posix_fadvise(ends[0], 0, 0, POSIX_FADV_NORMAL) == ESPIPE);
}

static void vectors(void) {
    enter();
    int fd = create("f", "");
    char a[3], b[9];
    struct iovec out[] = {{"ab", 2}, {0, 0}, {"cdefg", 5}}, in[] = {{a, 3}, {b, 9}};
    CHECK(writev(fd, out, 3) == 7 && pwritev(fd, out, 1, 7) == 2 && holds("f", "abcdefgab"));
    CHECK(preadv(fd, in, 2, 1) == 8 && !memcmp(a, "bcd", 3) && !memcmp(b, "efgab", 5));
    CHECK(readv(fd, in, 2) == 2 && readv(fd, in, 0) == 0);
    FAILS(syscall(SYS_readv, fd, in, 1025), EINVAL);
    FAILS(readv(fd, unmapped, 1), EFAULT);
    out[2].iov_len = SIZE_MAX;
    FAILS(writev(fd, out, 3), EINVAL);
}

static void bad_buffers_transfer_what_they_can(void) {
    enter();
    int fd = create("f", ""), ends[2];
    char *end = cliff();
    memset(end - PAGE, 'x', PAGE);
    FAILS(write(fd, end, 1), EFAULT);
    CHECK(about("f").st_size == 0 && write(fd, end - PAGE, 2 * PAGE) == PAGE && about("f").st_size == PAGE);
    CHECK(write(fd, buffer, PAGE) == PAGE && lseek(fd, 0, SEEK_SET) == 0);
    FAILS(read(fd, end, 1), EFAULT);
    CHECK(read(fd, end - PAGE, 2 * PAGE) == PAGE && lseek(fd, 0, SEEK_CUR) == PAGE);
    FAILS(open(unmapped, O_RDONLY), EFAULT);
    FAILS(open(end - 1, O_RDONLY), EFAULT);
#ifdef SYS_fstat64
    FAILS(syscall(SYS_fstat64, fd, unmapped), EFAULT);
#else
    FAILS(syscall(SYS_fstat, fd, unmapped), EFAULT);
#endif
    FAILS(syscall(SYS_pipe2, unmapped, 0), EFAULT);
    CHECK(!pipe2(ends, O_NONBLOCK) && ends[0] == fd + 1);
    FAILS(write(ends[1], end - 1, 2), EFAULT);
    CHECK(write(ends[1], "kept", 4) == 4);
    FAILS(read(ends[0], end, 4), EFAULT);
    CHECK(read(ends[0], buffer, 99) == 4 && !memcmp(buffer, "kept", 4));
}

static void truncation_and_mappings(void) {
    enter();
    int fd = create("f", "0123456789");
    volatile char *map = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(map != MAP_FAILED && map[1] == '1' && pwrite(fd, "w", 1, 1) == 1 && map[1] == 'w');
    map[2] = 'm';
    CHECK(!ftruncate(fd, 4) && holds("f", "0wm3") && !truncate("f", 8) && !map[5]);
    CHECK(pread(fd, buffer, 99, 0) == 8 && !memcmp(buffer, "0wm3\0\0\0\0", 8));
    CHECK(!ftruncate(fd, 1L << 30) && pwrite(fd, "z", 1, (1L << 30) - 1) == 1 && about("f").st_blocks < 100);
    FAILS(ftruncate(fd, -1), EINVAL);
    FAILS(ftruncate(open("f", O_RDONLY), 0), EINVAL);
    FAILS(truncate(".", 0), EISDIR);
    CHECK(open("f", O_WRONLY | O_TRUNC) >= 0 && about("f").st_size == 0);
}

/* Two writers share an offset, two more append; then four readers share an offset. */
static void offsets_are_atomic(void) {
    enum { RECORD = 5000, RECORDS = 100 };
    enter();
    int shared = create("shared", ""), counts[2], total = 0;
    close(create("log", ""));
    for (int i = 0; i < 4; i++) CHILD(
        int fd = i < 2 ? shared : open("log", O_WRONLY | O_APPEND);
        memset(buffer, 'a' + i, RECORD);
        for (int n = 0; n < RECORDS; n++) CHECK(write(fd, buffer, RECORD) == RECORD));
    for (int i = 0; i < 4; i++) EXITS(0, -1);
    int log = open("log", O_RDONLY);
    CHECK(lseek(shared, 0, SEEK_SET) == 0 && !pipe(counts));
    for (int i = 0; i < 4; i++) CHILD(
        int n = 0;
        for (; read(i < 2 ? shared : log, buffer, RECORD) == RECORD; n++) CHECK(buffer[0] && !memcmp(buffer, buffer + 1, RECORD - 1));
        CHECK(write(counts[1], &n, sizeof n) == sizeof n));
    for (int i = 0, n; i < 4; i++, total += n) { EXITS(0, -1); CHECK(read(counts[0], &n, sizeof n) == sizeof n); }
    CHECK(total == 4 * RECORDS);
}

static void opening(void) {
    enter();
    create("f", "text");
    CHECK(!symlink("f", "link") && !symlink("made", "dangling"));
    FAILS(open("", O_RDONLY), ENOENT);
    FAILS(open("no/f", O_CREAT, 0), ENOENT);
    FAILS(open("f/x", O_RDONLY), ENOTDIR);
    FAILS(open("f/", O_RDONLY), ENOTDIR);
    FAILS(open("f/..", O_RDONLY), ENOTDIR);
    FAILS(open("f", O_DIRECTORY), ENOTDIR);
    FAILS(open("new/", O_CREAT, 0), EISDIR);
    FAILS(open(".", O_WRONLY), EISDIR);
    FAILS(open(".", O_CREAT, 0), EISDIR);
    FAILS(open("f", O_CREAT | O_EXCL, 0), EEXIST);
    FAILS(open("dangling", O_CREAT | O_EXCL, 0), EEXIST);
    FAILS(open("link", O_NOFOLLOW), ELOOP);
    FAILS(openat(999, "f", O_RDONLY), EBADF);
    FAILS(openat(open("f", O_RDONLY), "f", O_RDONLY), ENOTDIR);
    CHECK(openat(999, "/", O_RDONLY) >= 0 && openat(open(".", O_PATH), ".//./f", O_RDONLY) >= 0);
    CHECK(creat("dangling", 0600) >= 0 && S_ISREG(about("made").st_mode));
    CHECK(about("/../..").st_ino == about("/").st_ino);
    memset(buffer, 'n', NAME_MAX);
    CHECK(creat(buffer, 0600) >= 0);
    buffer[NAME_MAX] = 'n';
    FAILS(creat(buffer, 0600), ENAMETOOLONG);
    memset(buffer, '/', PATH_MAX - 1);
    CHECK(open(buffer, O_RDONLY) >= 0);
    buffer[PATH_MAX - 1] = '/';
    FAILS(open(buffer, O_RDONLY), ENAMETOOLONG);
}

static void links(void) {
    enter();
    int fd = create("f", "text");
    CHECK(!link("f", "g") && about("g").st_nlink == 2 && about("g").st_ino == about("f").st_ino);
    FAILS(link("f", "g"), EEXIST);
    FAILS(link(".", "d"), EPERM);
    FAILS(link("f", "h/"), ENOENT);
    FAILS(unlink("f/"), ENOTDIR);
    CHECK(!unlink("f") && holds("g", "text") && !unlink("g") && pread(fd, buffer, 9, 0) == 4);
    FAILS(unlink("g"), ENOENT);
    CHECK(!mkdir("d", 0755) && !mkdir("d/e", 0755) && !symlink("d/e", "s") && !symlink("../f", "d/e/up"));
    create("d/f", "below");
    CHECK(holds("s/../f", "below") && holds("s/up", "below") && about("s").st_size == 3 && S_ISDIR(about("s/").st_mode));
    CHECK(readlink("s", buffer, 2) == 2 && readlink("s", buffer, 99) == 3 && !memcmp(buffer, "d/e", 3));
    CHECK(!linkat(AT_FDCWD, "s/up", AT_FDCWD, "hard", AT_SYMLINK_FOLLOW) && holds("hard", "below"));
    CHECK(!link("s", "same") && S_ISLNK(about("same").st_mode));
    FAILS(readlink("d", buffer, 99), EINVAL);
    FAILS(symlink("", "empty"), ENOENT);
    FAILS(symlink("x", "s"), EEXIST);
    FAILS(rmdir("s/"), ENOTDIR);
    char from[8], to[8];
    create("0", "end");
    for (int i = 1; i <= 41; i++) CHECK(sprintf(to, "%d", i - 1) && sprintf(from, "%d", i) && !symlink(to, from));
    CHECK(holds("40", "end"));
    FAILS(open("41", O_RDONLY), ELOOP);
}

static void directories(void) {
    enter();
    char top[PATH_MAX];
    CHECK(getcwd(top, sizeof top) && !mkdir("d/", 0755) && !mkdir("d/e", 0755));
    create("f", "");
    FAILS(mkdir("d", 0), EEXIST);
    FAILS(mkdir("/", 0), EEXIST);
    FAILS(rmdir("d"), ENOTEMPTY);
    FAILS(rmdir("d/e/."), EINVAL);
    FAILS(rmdir("d/e/.."), ENOTEMPTY);
    FAILS(rmdir("/"), EBUSY);
    FAILS(rmdir("f"), ENOTDIR);
    FAILS(unlink("d"), EISDIR);
    FAILS(chdir("f"), ENOTDIR);
    CHECK(about("d").st_nlink == 3 && !chdir("d/e") && !rename("../../d", "../../moved"));
    CHECK(getcwd(buffer, PATH_MAX) && !strcmp(buffer + strlen(top), "/moved/e"));
    FAILS(syscall(SYS_getcwd, buffer, strlen(buffer)), ERANGE);
    EXITS(0, CHILD(CHECK(!chdir("/") && !strcmp(getcwd(buffer, 2), "/"))));
    CHECK(!rmdir("../e") && about(".").st_nlink == 0 && about("..").st_nlink == 2);
    FAILS(creat("x", 0600), ENOENT);
    CHECK(!getcwd(buffer, PATH_MAX) && errno == ENOENT);
    CHECK(!fchdir(open(top, O_RDONLY)) && !access("moved", F_OK));
}

/* On Pagoda the tree stays, so the leak check at power-off has to free it. */
static void deep_tree(void) {
    NEEDS(is_pagoda());
    CHECK(!chdir("/tmp"));
    enter();
    for (int i = 0; i < 10000; i++) CHECK(!mkdir("d", 0755) && !chdir("d"));
    FAILS(syscall(SYS_getcwd, buffer, sizeof buffer), ENAMETOOLONG);
    create("f", "deep");
    CHECK(holds("../d/f", "deep"));
}

static void renaming(void) {
    enter();
    create("a", "first");
    int replaced = create("b", "second");
    struct stat s;
    CHECK(!mkdir("d", 0755) && !mkdir("d/e", 0755) && !mkdir("empty", 0755));
    FAILS(rename("no", "x"), ENOENT);
    FAILS(rename("a", "empty"), EISDIR);
    FAILS(rename("d", "a"), ENOTDIR);
    FAILS(rename("a", "x/"), ENOTDIR);
    FAILS(rename("d", "d/e/x"), EINVAL);
    FAILS(rename("d/e", "d"), ENOTEMPTY);
    FAILS(rename("empty", "d"), ENOTEMPTY);
    FAILS(rename("d/.", "x"), EBUSY);
    FAILS(rename2("a", "b", NOREPLACE), EEXIST);
    FAILS(rename2("a", "x", EXCHANGE), ENOENT);
    FAILS(rename2("d/e", "d", EXCHANGE), EINVAL);
    FAILS(rename2("a", "b", NOREPLACE | EXCHANGE), EINVAL);
    CHECK(!rename("a", "b") && holds("b", "first") && access("a", F_OK) && !fstat(replaced, &s) && s.st_nlink == 0);
    CHECK(!link("b", "c") && !rename("b", "c") && about("b").st_nlink == 2);
    CHECK(!rename2("d/e", "c", EXCHANGE) && holds("d/e", "first") && about("c/..").st_ino == about(".").st_ino);
    CHECK(about("d").st_nlink == 2 && about(".").st_nlink == 5 && !rename("d", "empty") && about(".").st_nlink == 4);
}

static void listing_survives_removal(void) {
    enum { FILES = 3000 };
    static char seen[FILES];
    enter();
    for (int i = 0; i < FILES; i++) CHECK(sprintf(buffer, "%d", i) && !close(creat(buffer, 0600)));
    FAILS(syscall(SYS_getdents64, open(".", O_RDONLY), buffer, 8), EINVAL);
    FAILS(syscall(SYS_getdents64, open(".", O_RDONLY), unmapped, 99), EFAULT);
    FAILS(syscall(SYS_getdents64, open("0", O_RDONLY), buffer, 99), ENOTDIR);
    DIR *directory = opendir(".");
    int count = 0;
    for (struct dirent *entry; (entry = readdir(directory)); count++) {
        CHECK(entry->d_ino == about(entry->d_name).st_ino);
        if (entry->d_name[0] == '.') CHECK(entry->d_type == DT_DIR);
        else CHECK(entry->d_type == DT_REG && !seen[atoi(entry->d_name)]++ && !unlink(entry->d_name));
    }
    CHECK(count == FILES + 2);
    rewinddir(directory);
    CHECK(readdir(directory) && readdir(directory) && !readdir(directory));
}

static void modes_and_times(void) {
    enter();
    umask(027);
    int fd = open("f", O_CREAT | O_WRONLY, 0666);
    CHECK(umask(0) == 027 && about("f").st_mode == (S_IFREG | 0640) && !access("f", R_OK | W_OK));
    FAILS(access("f", X_OK), EACCES);
    FAILS(access("f", 8), EINVAL);
    FAILS(execl("./f", "f", NULL), EACCES);
    FAILS(execl("/tmp", "tmp", NULL), EACCES);
    CHECK(!chmod("f", 0700) && !access("f", X_OK) && !fchmod(fd, 0600) && about("f").st_mode == (S_IFREG | 0600));
    CHECK(!fchown(fd, -1, getgid()) && about("f").st_uid == getuid());
    CHECK(!utimensat(AT_FDCWD, "f", (struct timespec[]){{-1, 2}, {3, 4}}, 0));
    CHECK(!futimens(fd, (struct timespec[]){{0, UTIME_OMIT}, {5, 6}}));
    struct stat s = about("f");
    CHECK(s.st_atim.tv_sec == -1 && s.st_atim.tv_nsec == 2 && s.st_mtim.tv_sec == 5 && s.st_mtim.tv_nsec == 6);
    FAILS(futimens(fd, (struct timespec[]){{0, 1000000000}, {0, 0}}), EINVAL);
    uint64_t x[32];
    CHECK(!syscall(SYS_statx, fd, "", AT_EMPTY_PATH, 0x7ff, x) && (x[0] & 0x7ff) == 0x7ff && x[4] == s.st_ino && x[14] == 5);
    FAILS(fstatat(AT_FDCWD, "f", &s, 1), EINVAL);
    CHECK(write(fd, "x", 1) == 1 && labs(about("f").st_mtime - time(0)) < 60);
    CHECK(!utimensat(AT_FDCWD, ".", (struct timespec[]){{1, 0}, {1, 0}}, 0) && !unlink("f") && about(".").st_mtime > 1);
    struct statfs system;
    CHECK(!statfs(".", &system) && system.f_namelen == NAME_MAX && system.f_bfree <= system.f_blocks);
}

/* Sets both times to 1970, so that any later change of one shows. */
static void age(const char *path) { CHECK(!utimensat(AT_FDCWD, path, (struct timespec[]){{1, 0}, {1, 0}}, AT_SYMLINK_NOFOLLOW)); }
static int was_modified(const char *path) { return labs(about(path).st_mtime - time(0)) < 600; }

static void stores_through_mappings_move_the_modification_time(void) {
    enter();
    int fd = create("f", "text");
    volatile char *shared = mmap(0, PAGE, RW, MAP_SHARED, fd, 0), *private = mmap(0, PAGE, RW, MAP_PRIVATE, fd, 0);
    age("f");
    private[0] = 'p';
    CHECK(!msync((void *)shared, PAGE, MS_SYNC) && !was_modified("f"));
    shared[0] = 'n';
    CHECK(was_modified("f") && !msync((void *)shared, PAGE, MS_SYNC) && holds("f", "next"));
    NEEDS(is_pagoda()); /* POSIX asks for the rest too, but Linux's tmpfs notices only a mapping's first fault. */
    age("f");
    CHECK(shared[0] == 'n' && !msync((void *)shared, PAGE, MS_SYNC) && !was_modified("f"));
    shared[0] = 'a';
    CHECK(was_modified("f"));
    age("f");
    shared[0] = 'b';
    CHECK(!msync((void *)shared, PAGE, MS_ASYNC) && was_modified("f"));
    age("f");
    EXITS(0, CHILD(shared[0] = 'c'));
    CHECK(was_modified("f") && shared[0] == 'c');

    age("f");
    volatile char *later = mmap(0, PAGE, PROT_READ, MAP_SHARED, fd, 0);
    CHECK(later[0] == 'c' && !mprotect((void *)later, PAGE, RW) && !was_modified("f"));
    later[0] = 'd';
    CHECK(!munmap((void *)later, PAGE) && was_modified("f") && holds("f", "dext"));
}

static void the_first_read_after_a_change_moves_the_access_time(void) {
    struct statfs system;
    enum { NOATIME = 0x400, RELATIME = 0x1000 };
    enter();
    NEEDS(is_pagoda() || (!statfs(".", &system) && (system.f_flags & (NOATIME | RELATIME)) == RELATIME));
    create("f", "text");
    CHECK(!symlink("f", "link"));
    age("f"), age("link"), age(".");
    CHECK(read(open("f", O_RDONLY | O_NOATIME), buffer, 9) == 4 && about("f").st_atime == 1);
    CHECK(holds("f", "text") && about("f").st_atime > 1 && about("f").st_mtime == 1);
    CHECK(readlinkat(open("link", O_PATH | O_NOFOLLOW), "", buffer, 9) == 1 && about("link").st_atime > 1);
    CHECK(readdir(opendir(".")) && about(".").st_atime > 1);
    struct stat before = about("f");
    CHECK(!utimensat(AT_FDCWD, "f", (struct timespec[]){{0, UTIME_OMIT}, {0, UTIME_OMIT}}, 0));
    CHECK(about("f").st_ctim.tv_nsec == before.st_ctim.tv_nsec);
}

static void a_new_file_has_no_extended_attribute(void) {
    char value[64];
    int fd = open("plain", O_CREAT | O_RDWR, 0644);
    CHECK(fd >= 0 && !symlink("nowhere", "dangling"));
    CHECK(fgetxattr(fd, "user.a", value, sizeof value) == -1 && (errno == EOPNOTSUPP || errno == ENODATA));
    CHECK(lgetxattr("dangling", "user.a", value, sizeof value) == -1 && (errno == EOPNOTSUPP || errno == ENODATA));
    FAILS(getxattr("dangling", "user.a", value, sizeof value), ENOENT);
    FAILS(listxattr("dangling", value, sizeof value), ENOENT);
    CHECK(!flistxattr(fd, value, sizeof value) && !llistxattr("dangling", value, sizeof value));
}

static long file_system_of(int fd) { struct statfs s; CHECK(!fstatfs(fd, &s)); return s.f_type; }

static void statfs_names_the_file_system_and_counts_names(void) {
    struct statfs before, after;
    int ends[2];
    CHECK(!pipe(ends) && file_system_of(ends[0]) == PIPEFS_MAGIC && file_system_of(socket(AF_UNIX, SOCK_STREAM, 0)) == SOCKFS_MAGIC);
    CHECK(file_system_of(eventfd(0, 0)) == ANON_INODE_FS_MAGIC && file_system_of(open("/proc/self", O_RDONLY)) == PROC_SUPER_MAGIC);
    NEEDS(is_pagoda()); /* Elsewhere these may not be mounted, and others make files too. */
    CHECK(file_system_of(open("/sys/devices", O_RDONLY)) == SYSFS_MAGIC && file_system_of(open("/dev/pts", O_RDONLY)) == DEVPTS_SUPER_MAGIC);
    enter();
    CHECK(!statfs(".", &before) && !mkdir("d", 0755) && !statfs(".", &after));
    CHECK(after.f_ffree == before.f_ffree - 1 && after.f_ffree < after.f_files);
}

/* Copies this program to a file, and returns that. */
static int copy_self(int to) {
    int from = open("/proc/self/exe", O_RDONLY);
    for (long length; (length = read(from, buffer, sizeof buffer));) CHECK(length > 0 && write(to, buffer, length) == length);
    return to;
}

/* Says that it runs, and ends when its input does. */
static int wait_for_input(void) { return write(1, "", 1) != 1 || read(0, buffer, 1); }

static pid_t start_waiting(const char *path, int *input) {
    int in[2], out[2];
    CHECK(!pipe2(in, O_CLOEXEC) && !pipe2(out, O_CLOEXEC));
    pid_t child = CHILD(dup2(in[0], 0); dup2(out[1], 1); execl(path, "files", "wait_for_input", NULL); _exit(errno));
    CHECK(!close(out[1]) && read(out[0], buffer, 1) == 1);
    *input = in[1];
    return child;
}

static void a_file_is_written_or_run_but_not_both(void) {
    enter();
    int fd = copy_self(open("program", O_RDWR | O_CREAT, 0700)), input;
    FAILS(execl("./program", "files", "wait_for_input", NULL), ETXTBSY);
    char *mapped = mmap(0, PAGE, PROT_READ, MAP_SHARED, fd, 0);
    CHECK(!close(fd));
    FAILS(execl("./program", "files", "wait_for_input", NULL), ETXTBSY);
    char *duplicate = mremap(mapped, 0, PAGE, MREMAP_MAYMOVE);
    CHECK(duplicate != MAP_FAILED && !munmap(mapped, PAGE));
    FAILS(execl("./program", "files", "wait_for_input", NULL), ETXTBSY);
    CHECK(!munmap(duplicate, PAGE));
    pid_t running = start_waiting("./program", &input);
    FAILS(open("program", O_WRONLY), ETXTBSY);
    FAILS(open("program", O_RDWR | O_CREAT | O_TRUNC, 0700), ETXTBSY);
    FAILS(open("program", O_RDONLY | O_TRUNC), ETXTBSY);
    FAILS(truncate("program", 0), ETXTBSY);
    CHECK(open("program", O_RDONLY) >= 0 && !rename("program", "moved") && !close(input));
    EXITS(0, running);
    /* Linux may let go of a program a moment after it has reported its end. */
    while ((fd = open("moved", O_WRONLY | O_TRUNC)) < 0) CHECK(errno == ETXTBSY && !is_pagoda());
    CHECK(write(fd, "#!/none\n", 8) == 8);
    FAILS(execl("./moved", "moved", NULL), ETXTBSY);
    CHECK(!close(fd));
    FAILS(execl("./moved", "moved", NULL), ENOENT);
    CHECK(open("moved", O_WRONLY) >= 0);

    char path[32];
    sprintf(path, "/proc/self/fd/%d", copy_self(memfd_create("program", 0)));
    running = start_waiting(path, &input);
    CHECK(!close(input));
    EXITS(0, running);
}

static void the_lowest_free_descriptor_is_taken(void) {
    enum { LAST = 1000 };
    CHECK(!syscall(NR_CLOSE_RANGE, 3, ~0U, 0));
    for (int fd = 3; fd <= LAST; fd++) CHECK(dup(1) == fd);
    int holes[] = {31, 32, 63, 64, 65, 127, 128, 640, LAST - 1};
    for (size_t i = 0; i < COUNT(holes); i++) CHECK(!close(holes[i]));
    CHECK(fcntl(1, F_DUPFD, 129) == 640 && !close(640) && fcntl(1, F_DUPFD, LAST) == LAST + 1);
    EXITS(0, CHILD(CHECK(dup(1) == holes[0])));
    for (size_t i = 0; i < COUNT(holes); i++) CHECK(dup(1) == holes[i]);
    CHECK(dup(1) == LAST + 2);
}

static void *close_in_thread(void *fd) { return (void *)(long)close((long)fd); }

static void descriptors(void) {
    enter();
    int fd = create("f", "abc"), copy = dup(fd);
    CHECK(copy == fd + 1 && lseek(fd, 1, SEEK_SET) == 1 && lseek(copy, 0, SEEK_CUR) == 1);
    CHECK(dup2(fd, fd) == fd && dup3(fd, 50, O_CLOEXEC) == 50 && fcntl(50, F_GETFD) == FD_CLOEXEC);
    CHECK(dup2(fd, 50) == 50 && fcntl(50, F_GETFD) == 0 && fcntl(fd, F_DUPFD_CLOEXEC, 50) == 51);
    FAILS(dup3(fd, fd, 0), EINVAL);
    FAILS(dup2(99, 50), EBADF);
    FAILS(dup2(fd, INT_MAX), EBADF);
    FAILS(fcntl(fd, F_DUPFD, INT_MAX), EINVAL);
    FAILS(fcntl(fd, 12345), EINVAL);
    FAILS(ioctl(fd, TCGETS, buffer), ENOTTY);
    CHECK(!fcntl(fd, F_SETFL, O_APPEND) && (fcntl(50, F_GETFL) & (O_ACCMODE | O_APPEND | O_CREAT)) == (O_RDWR | O_APPEND));
    int unread;
    CHECK(!ioctl(fd, FIONREAD, &unread) && unread == 2 && write(fd, "d", 1) == 1 && holds("f", "abcd"));
    CHECK(dup2(fd, 52) == 52 && !syscall(NR_CLOSE_RANGE, 52, ~0U, RANGE_CLOEXEC));
    EXITS(0, CHILD(execl("/proc/self/exe", "files", "after_exec", NULL); CHECK(!"exec")));
    FAILS(syscall(NR_CLOSE_RANGE, 2, 1, 0), EINVAL);
    CHECK(!syscall(NR_CLOSE_RANGE, 50, 51, 0) && !close(52));
    FAILS(close(51), EBADF);
    pthread_t thread;
    CHECK(!pthread_create(&thread, 0, close_in_thread, (void *)(long)copy) && !pthread_join(thread, 0));
    FAILS(close(copy), EBADF);
}

static int after_exec(void) { return fcntl(50, F_GETFD) || fcntl(51, F_GETFD) != -1 || fcntl(52, F_GETFD) != -1; }

static void descriptors_run_out(void) {
    enter();
    int fd = create("f", "kept"), last = fd, ends[2];
    struct rlimit limit;
    CHECK(!getrlimit(RLIMIT_NOFILE, &limit) && (limit.rlim_cur = 100) && !setrlimit(RLIMIT_NOFILE, &limit));
    for (int next; (next = dup(fd)) >= 0;) last = next;
    CHECK(errno == EMFILE && last == 99);
    FAILS(dup2(fd, 100), EBADF);
    FAILS(open("f", O_WRONLY | O_TRUNC), EMFILE);
    CHECK(!close(last));
    FAILS(pipe(ends), EMFILE);
    CHECK(holds("f", "kept"));
}

static void handles_are_opaque(void) {
    enum { ENDPOINT_CREATE = 0x5000, IPC_RECEIVE = 0x5002, TOKEN_CREATE = 0x5010 };
    NEEDS(is_pagoda());
    int token = syscall(TOKEN_CREATE, PROT_READ);
    CHECK(fcntl(token, F_GETFD) == FD_CLOEXEC);
    FAILS(read(token, buffer, 1), EINVAL);
    FAILS(write(token, buffer, 1), EINVAL);
    FAILS(mmap(0, PAGE, PROT_READ, MAP_SHARED, token, 0), ENODEV);
    FAILS(syscall(IPC_RECEIVE, token, buffer), EBADF);
    FAILS(syscall(IPC_RECEIVE, 0, buffer), EBADF);
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){token + 1, token + 1}));
    FAILS(syscall(ENDPOINT_CREATE), EMFILE);
}

static void pipe_basics(void) {
    int ends[2], unread, on = 1;
    struct stat s;
    FAILS(pipe2(ends, O_APPEND), EINVAL);
    CHECK(!pipe(ends) && !fstat(ends[0], &s) && S_ISFIFO(s.st_mode) && read(ends[0], buffer, 0) == 0);
    FAILS(lseek(ends[0], 0, SEEK_CUR), ESPIPE);
    FAILS(pwrite(ends[1], "x", 1, 0), ESPIPE);
    FAILS(write(ends[0], "x", 1), EBADF);
    FAILS(fsync(ends[1]), EINVAL);
    FAILS(mmap(0, PAGE, PROT_READ, MAP_PRIVATE, ends[0], 0), ENODEV);
    CHECK(!ioctl(ends[0], FIONBIO, &on) && !fcntl(ends[1], F_SETFL, O_NONBLOCK));
    FAILS(read(ends[0], buffer, 1), EAGAIN);
    CHECK(events(ends[0], POLLIN) == 0 && events(ends[1], POLLIN | POLLOUT) == POLLOUT);
    CHECK(write(ends[1], buffer, sizeof buffer) == 65536 && fcntl(ends[0], F_GETPIPE_SZ) == 65536);
    CHECK(read(ends[0], buffer, 100) == 100 && events(ends[1], POLLOUT) == 0);
    FAILS(write(ends[1], buffer, 101), EAGAIN);
    CHECK(!ioctl(ends[0], FIONREAD, &unread) && unread == 65436);
    CHECK(!close(ends[1]) && events(ends[0], POLLIN) == (POLLIN | POLLHUP));
    CHECK(read(ends[0], buffer, sizeof buffer) == unread && read(ends[0], buffer, 1) == 0 && events(ends[0], 0) == POLLHUP);
}

static void pipe_signals(void) {
    int ends[2], status;
    CHECK(!pipe(ends));
    catch(SIGUSR1);
    pid_t pest = CHILD(for (;; usleep(5000)) kill(getppid(), SIGUSR1));
    FAILS(read(ends[0], buffer, 1), EINTR);
    CHECK(write(ends[1], buffer, sizeof buffer) == 65536);
    signal(SIGUSR1, SIG_IGN);
    CHECK(!kill(pest, SIGKILL) && waitpid(pest, &status, 0) == pest && !close(ends[0]));
    CHECK(events(ends[1], 0) == POLLERR);
    CHECK(waitpid(CHILD(CHECK(write(ends[1], "x", 1))), &status, 0) > 0 && WTERMSIG(status) == SIGPIPE);
    signals = 0;
    catch(SIGPIPE);
    FAILS(write(ends[1], "x", 1), EPIPE);
    CHECK(signals == 1);
}

static void pipe_keeps_order_and_records(void) {
    enum { RECORD = PIPE_BUF - 7, RECORDS = 200, STREAM = 1 << 20 };
    int ends[2], records = 0;
    CHECK(!pipe(ends));
    for (int i = 0; i < 3; i++) CHILD(
        memset(buffer, 'a' + i, RECORD);
        for (int n = 0; n < RECORDS; n++) CHECK(write(ends[1], buffer, RECORD) == RECORD));
    close(ends[1]);
    for (FILE *in = fdopen(ends[0], "r"); fread(buffer, RECORD, 1, in); records++) CHECK(!memcmp(buffer, buffer + 1, RECORD - 1));
    CHECK(records == 3 * RECORDS && !pipe(ends));
    CHILD(
        static char data[STREAM];
        for (int i = 0; i < STREAM; i++) data[i] = i % 127;
        CHECK(write(ends[1], data, STREAM) == STREAM));
    close(ends[1]);
    long total = 0;
    for (long length; (length = read(ends[0], buffer, 9999)) > 0;)
        for (int i = 0; i < length; i++) CHECK(buffer[i] == total++ % 127);
    CHECK(total == STREAM);
    for (int i = 0; i < 4; i++) EXITS(0, -1);
}

static void polling(void) {
    int quiet[2], busy[2];
    CHECK(!pipe(quiet) && !pipe(busy) && events(999, POLLIN) == POLLNVAL && events(-1, POLLIN) == 0);
    CHECK(events(open("/", O_RDONLY), POLLIN | POLLOUT) == (POLLIN | POLLOUT));
    struct pollfd set[] = {{quiet[0], POLLIN, 0}, {quiet[0], POLLIN, 0}, {busy[0], POLLIN, 0}};
    long start = millis();
    CHECK(poll(set, 3, 30) == 0 && millis() - start >= 30);
    CHILD(usleep(20000); CHECK(write(busy[1], "x", 1) == 1));
    CHECK(poll(set, 3, -1) == 1 && !set[0].revents && set[2].revents == POLLIN);
    EXITS(0, -1);
    FAILS(poll(unmapped, 1, 0), EFAULT);
    FAILS(syscall(SYS_ppoll, set, INT_MAX, 0, 0, 8), EINVAL);
    FAILS(ppoll(set, 1, &(struct timespec){0, -1}, 0), EINVAL);

    fd_set in, out;
    FD_ZERO(&in); FD_ZERO(&out);
    FD_SET(quiet[0], &in); FD_SET(busy[0], &in); FD_SET(busy[1], &out);
    CHECK(select(FD_SETSIZE, &in, &out, 0, 0) == 2 && !FD_ISSET(quiet[0], &in) && FD_ISSET(busy[0], &in) && FD_ISSET(busy[1], &out));
    FD_SET(quiet[0], &in);
    struct timespec left = {0, 10000000};
    CHECK(syscall(SYS_pselect6, quiet[0] + 1, &in, 0, 0, &left, 0) == 0 && !FD_ISSET(quiet[0], &in) && !left.tv_nsec);
    CHECK(select(0, 0, 0, 0, &(struct timeval){0, 1000}) == 0);
    FD_SET(40, &in);
    FAILS(select(41, &in, 0, 0, 0), EBADF);
    FAILS(select(-1, 0, 0, 0, 0), EINVAL);
}

static void polling_swaps_the_signal_mask(void) {
    sigset_t blocked, none;
    CHECK(!sigemptyset(&none) && !sigemptyset(&blocked) && !sigaddset(&blocked, SIGUSR1) && !sigprocmask(SIG_BLOCK, &blocked, 0));
    signal(SIGUSR1, count_signal); /* Asks for restarts, which these calls never get. */
    raise(SIGUSR1);
    struct pollfd ready = {open("/", O_RDONLY), POLLIN, 0};
    CHECK(ppoll(&ready, 1, 0, &none) == 1 && signals == 0);
    FAILS(ppoll(0, 0, 0, &none), EINTR);
    raise(SIGUSR1);
    CHECK(signals == 1);
    FAILS(pselect(0, 0, 0, 0, 0, &none), EINTR);
    CHECK(signals == 2 && !sigprocmask(SIG_BLOCK, 0, &blocked) && sigismember(&blocked, SIGUSR1));
}

static void devices(void) {
    int null = open("/dev/null", O_RDWR | O_CREAT | O_TRUNC, 0), zero = open("/dev/zero", O_RDWR), random = open("/dev/urandom", O_RDONLY);
    CHECK(S_ISCHR(about("/dev/null").st_mode) && about("/dev/null").st_rdev == 0x103 && !isatty(null));
    CHECK(read(null, buffer, 9) == 0 && write(null, buffer, 9) == 9 && lseek(null, 5, SEEK_SET) == 0);
    CHECK(read(random, buffer, 2 * PAGE) == 2 * PAGE && memcmp(buffer, buffer + PAGE, 16));
    CHECK(read(zero, buffer, 2 * PAGE) == 2 * PAGE && !buffer[0] && !memcmp(buffer, buffer + 1, 2 * PAGE - 1));
    char *map = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, zero, 0);
    CHECK(map != MAP_FAILED && !map[0]++);
}

static void shared_memory_files(void) {
    int fd = memfd_create("scratch", MFD_CLOEXEC);
    CHECK(fcntl(fd, F_GETFD) == FD_CLOEXEC && !ftruncate(fd, PAGE));
    char *map = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    EXITS(0, CHILD(map[0] = 'c'));
    CHECK(read(fd, buffer, 1) == 1 && buffer[0] == 'c');
    FAILS(memfd_create("x", 1 << 12), EINVAL);
    FAILS(memfd_create(memset(buffer, 'n', 250), 0), EINVAL);
    NEEDS(is_pagoda()); /* A bare Linux guest has no /dev/shm. */
    CHECK(shm_open("/scratch", O_RDWR | O_CREAT | O_EXCL, 0600) >= 0 && !shm_unlink("/scratch"));
}

static void fallocate_takes_the_room(void) {
    struct stat status;
    int fd = memfd_create("room", 0);
    CHECK(!fallocate(fd, 0, PAGE, 2 * PAGE) && !fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 4 * PAGE));
    CHECK(!fstat(fd, &status) && status.st_size == 3 * PAGE && status.st_blocks == 4 * PAGE / 512);
    FAILS(fallocate(fd, 0, 0, 0), EINVAL);
    CHECK(!posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL) && posix_fadvise(fd, 0, 0, 99) == EINVAL);
}

static void fallocate_punches_holes(void) {
    struct stat status;
    int fd = memfd_create("holes", 0), punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    CHECK(write(fd, memset(buffer, 1, 4 * PAGE), 4 * PAGE) == 4 * PAGE);
    char *map = mmap(0, 4 * PAGE, PROT_READ, MAP_SHARED, fd, 0);
    CHECK(!memcmp(map, buffer, 4 * PAGE) && !fallocate(fd, punch, 10, 5) && !fallocate(fd, punch, PAGE - 1, PAGE + 3));
    CHECK(!fallocate(fd, punch, 4 * PAGE - 1, INT64_MAX - 4 * PAGE));
    CHECK(!fstat(fd, &status) && status.st_size == 4 * PAGE && status.st_blocks == 3 * PAGE / 512);
    memset(buffer + 10, 0, 5), memset(buffer + PAGE - 1, 0, PAGE + 3), buffer[4 * PAGE - 1] = 0;
    CHECK(!memcmp(map, buffer, 4 * PAGE));
    FAILS(fallocate(fd, FALLOC_FL_PUNCH_HOLE, 0, 1), EOPNOTSUPP);
}

static void a_failed_fallocate_gives_the_room_back(void) {
    NEEDS(is_pagoda()); /* Elsewhere, files may be allowed more room than there is. */
    struct statfs before, after;
    int fd = memfd_create("room", 0);
    CHECK(write(fd, "kept", 4) == 4 && !fstatfs(fd, &before) && before.f_bfree < before.f_blocks);
    FAILS(fallocate(fd, 0, PAGE, before.f_blocks * PAGE), ENOSPC);
    CHECK(!fstatfs(fd, &after) && after.f_bfree == before.f_bfree);
    CHECK(pread(fd, buffer, PAGE, 0) == 4 && !memcmp(buffer, "kept", 4));
}

/* Neither data nor names may take the kernel's last memory, and removing them gives it back. */
static void full_memory(void) {
    NEEDS(is_pagoda());
    enter();
    memset(buffer, 1, sizeof buffer);
    int fd = create("f", ""), names = 0;
    while (write(fd, buffer, sizeof buffer) > 0) {}
    CHECK(errno == ENOSPC);
    while (sprintf(buffer, "%d", names) && !mkdir(buffer, 0755)) names++;
    CHECK(errno == ENOSPC);
    CHECK(!unlink("f") && !close(fd));
    create("f", "room again");
}

static const struct test_case cases[] = {
    CASE(read_write_and_seek), CASE(vectors), CASE(bad_buffers_transfer_what_they_can), CASE(truncation_and_mappings),
    CASE(offsets_are_atomic), CASE(opening), CASE(links), CASE(directories), CASE(deep_tree), CASE(renaming),
    CASE(listing_survives_removal), CASE(modes_and_times), CASE(descriptors), CASE(descriptors_run_out),
    CASE(handles_are_opaque), CASE(pipe_basics), CASE(pipe_signals), CASE(pipe_keeps_order_and_records), CASE(polling),
    CASE(polling_swaps_the_signal_mask), CASE(devices), CASE(shared_memory_files), CASE(full_memory),
    CASE(fallocate_takes_the_room), CASE(fallocate_punches_holes), CASE(a_failed_fallocate_gives_the_room_back),
    CASE(syncing_checks_its_arguments), CASE(stores_through_mappings_move_the_modification_time),
    CASE(the_first_read_after_a_change_moves_the_access_time), CASE(statfs_names_the_file_system_and_counts_names),
    CASE(a_new_file_has_no_extended_attribute),
    CASE(a_file_is_written_or_run_but_not_both), CASE(the_lowest_free_descriptor_is_taken),
};

static void remove_tree(int parent, const char *name) {
    if (!unlinkat(parent, name, 0)) return;
    DIR *directory = fdopendir(openat(parent, name, O_DIRECTORY | O_NOFOLLOW));
    CHECK(directory);
    for (struct dirent *entry; (entry = readdir(directory));)
        if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..")) remove_tree(dirfd(directory), entry->d_name);
    CHECK(!closedir(directory) && !unlinkat(parent, name, AT_REMOVEDIR));
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "after_exec")) return after_exec();
    if (argc > 1 && !strcmp(argv[1], "wait_for_input")) return wait_for_input();
    char top[] = "/tmp/files-XXXXXX";
    CHECK(mkdtemp(top) && !chdir(top));
    int failed = RUN(cases, argc, argv);
    remove_tree(AT_FDCWD, top);
    return failed;
}
