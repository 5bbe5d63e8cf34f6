/* What servers and language runtimes ask for beyond files, streams and signals. */
#include "check.h"
#include <arpa/inet.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#define NOBODY 65534

static int ends[2];

static int events(int fd, int timeout_ms) {
    struct pollfd request = {fd, POLLIN, 0};
    CHECK(poll(&request, 1, timeout_ms) >= 0);
    return request.revents;
}

static int watch(int epoll, int fd, int wanted) {
    return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){wanted, {.fd = fd}});
}

/* The descriptor that an epoll reports next, or -1. */
static int next_ready(int epoll, int timeout_ms) {
    struct epoll_event event = {0, {.fd = -1}};
    CHECK(epoll_wait(epoll, &event, 1, timeout_ms) >= 0);
    return event.data.fd;
}

static void *forbidden(void) { return mmap(0, PAGE, PROT_NONE, ANON, -1, 0); }

static int open_signals(int fd, int signal, int flags) {
    sigset_t set = set_of(signal);
    mask_signal(SIG_BLOCK, signal);
    return signalfd(fd, &set, flags);
}

static void a_signalfd_gives_each_signal_its_details(void) {
    struct signalfd_siginfo got[3];
    int fd = open_signals(-1, SIGRTMIN, SFD_NONBLOCK | SFD_CLOEXEC);
    CHECK(fcntl(fd, F_GETFD) == FD_CLOEXEC && !events(fd, 0));
    FAILS(read(fd, got, sizeof got), EAGAIN);
    CHECK(!sigqueue(getpid(), SIGRTMIN, (union sigval){7}) && !kill(getpid(), SIGRTMIN) && events(fd, 0) == POLLIN);
    FAILS(read(fd, got, sizeof *got - 1), EINVAL);
    FAILS(write(fd, got, sizeof got), EINVAL);
    CHECK(read(fd, got, sizeof got) == 2 * sizeof *got && !events(fd, 0));
    CHECK((int)got[0].ssi_signo == SIGRTMIN && got[0].ssi_code == SI_QUEUE && got[0].ssi_int == 7);
    CHECK(got[1].ssi_code == SI_USER && (int)got[1].ssi_pid == getpid() && got[1].ssi_uid == getuid());

    CHECK(open_signals(fd, SIGCHLD, 0) == fd && !raise(SIGRTMIN) && !events(fd, 0));
    pid_t child = CHILD(_exit(3));
    CHECK(events(fd, -1) == POLLIN);
    /* Linux loses a signal that it cannot copy out. */
    if (is_pagoda()) FAILS(read(fd, forbidden(), sizeof got), EFAULT);
    CHECK(read(fd, got, sizeof got) == sizeof *got && got->ssi_code == CLD_EXITED && got->ssi_status == 3);
    CHECK((int)got->ssi_pid == child);
    FAILS(open_signals(eventfd(0, 0), SIGCHLD, 0), EINVAL);
    FAILS(open_signals(-1, SIGCHLD, 1), EINVAL);
}

/* PostgreSQL's latches wait like this, for a signal that is ignored by default. */
static void a_signalfd_serves_whoever_waits_on_it(void) {
    struct signalfd_siginfo got;
    int fd = open_signals(-1, SIGURG, 0);
    CHECK(!raise(SIGURG));
    for (int way = 0; way < 3; way++) {
        pid_t child = CHILD(
            int epoll = epoll_create1(0);
            if (way == 1) CHECK(events(fd, -1) == POLLIN);
            if (way == 2) CHECK(!watch(epoll, fd, EPOLLIN) && next_ready(epoll, -1) == fd);
            CHECK(read(fd, &got, sizeof got) == sizeof got && got.ssi_code == SI_USER && next_ready(epoll, 0) == -1));
        await_sleep(child);
        CHECK(!kill(child, SIGURG));
        EXITS(0, child);
    }
    CHECK(read(fd, &got, sizeof got) == sizeof got && got.ssi_code == SI_TKILL);
}

static const struct test_case cases[] = {
    CASE(a_signalfd_gives_each_signal_its_details), CASE(a_signalfd_serves_whoever_waits_on_it),
};

int main(int argc, char **argv) { return RUN(cases, argc, argv); }
