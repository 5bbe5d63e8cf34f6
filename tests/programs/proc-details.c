/* The files of /proc and /sys that tools such as ps, pmap and lscpu read. */
#include "check.h"
#include <dirent.h>
#include <stdarg.h>
#include <sys/stat.h>

static char text[1 << 18];

static char *path_of(const char *format, ...) {
    static char path[128];
    va_list arguments;
    va_start(arguments, format);
    vsprintf(path, format, arguments);
    va_end(arguments);
    return path;
}

/* Reads a file in pieces of an awkward size. A newline comes first, so that every line follows one. */
static char *load(const char *path) {
    int fd = open(path, O_RDONLY);
    char *end = text + 1;
    long length;
    while ((length = read(fd, end, 333)) > 0) CHECK((end += length) < text + sizeof text - 333);
    CHECK(length == 0 && !close(fd));
    text[0] = '\n', *end = 0;
    return text + 1;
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

static const struct test_case cases[] = {
    CASE(threads_have_directories),
};

int main(int argc, char **argv) { return RUN(cases, argc, argv); }
