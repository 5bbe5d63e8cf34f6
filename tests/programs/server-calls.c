/* What servers and language runtimes ask for beyond files, streams and signals. */
#include "check.h"
#include <arpa/inet.h>
#include <net/if.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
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

static int set_timer(int fd, int flags, long long time, long long interval) {
    return timerfd_settime(fd, flags, &(struct itimerspec){timespec_of(interval), timespec_of(time)}, 0);
}

static void a_timerfd_expires_no_sooner_than_it_should(void) {
    const clockid_t clocks[] = {CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_BOOTTIME};
    uint64_t count;
    for (size_t i = 0; i < COUNT(clocks); i++) {
        int fd = timerfd_create(clocks[i], 0), epoll = epoll_create1(0);
        long long start = now(clocks[i]);
        CHECK(!set_timer(fd, 0, 3 * MS, 0) && read(fd, &count, 8) == 8 && count == 1 && now(clocks[i]) >= start + 3 * MS);
        CHECK(!watch(epoll, fd, EPOLLIN | EPOLLET) && next_ready(epoll, 0) == -1);
        start = now(clocks[i]);
        CHECK(!set_timer(fd, TFD_TIMER_ABSTIME, start + 2 * MS, 2 * MS));
        for (uint64_t total = 0; total < 5;) {
            CHECK(next_ready(epoll, -1) == fd && read(fd, &count, 8) == 8);
            CHECK(now(clocks[i]) >= start + (long long)(total += count) * 2 * MS);
        }
        CHECK(!close(fd));
    }
}

static void a_timerfd_counts_what_was_not_read(void) {
    const long long hour = 3600000LL * MS;
    struct itimerspec setting;
    uint64_t count;
    int fd = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK);
    FAILS(read(fd, &count, 8), EAGAIN);
    CHECK(!set_timer(fd, TFD_TIMER_ABSTIME, now(CLOCK_REALTIME) - 2 * hour, hour) && events(fd, -1) == POLLIN);
    FAILS(read(fd, &count, 7), EINVAL);
    if (is_pagoda()) FAILS(read(fd, forbidden(), 8), EFAULT);
    CHECK(read(fd, &count, 8) == 8 && count == 3 && !events(fd, 0) && !timerfd_gettime(fd, &setting));
    CHECK(setting.it_interval.tv_sec == 3600 && setting.it_value.tv_sec > 0 && setting.it_value.tv_sec <= 3600);
    CHECK(!set_timer(fd, 0, 1, 1) && events(fd, -1) == POLLIN);
    CHECK(!timerfd_settime(fd, 0, &(struct itimerspec){{0, 0}, {0, 0}}, &setting) && setting.it_interval.tv_nsec == 1);
    CHECK(!events(fd, 0) && !timerfd_gettime(fd, &setting) && !setting.it_value.tv_sec && !setting.it_value.tv_nsec);
#ifdef SYS_timerfd_settime64
    int64_t wide[4] = {0, 0, 1LL << 32, 0};
    CHECK(!syscall(SYS_timerfd_settime64, fd, 0, wide, 0) && !syscall(SYS_timerfd_gettime64, fd, wide) && wide[2] > INT_MAX);
#endif
    FAILS(set_timer(fd, 4, 1, 0), EINVAL);
    FAILS(set_timer(fd, 0, -1, 0), EINVAL);
    FAILS(set_timer(eventfd(0, 0), 0, 1, 0), EINVAL);
    FAILS(timerfd_create(CLOCK_PROCESS_CPUTIME_ID, 0), EINVAL);
}

static void events_pass_up_a_chain_of_epolls(void) {
    int chain[5], counter = eventfd(0, 0);
    eventfd_t count;
    for (int i = 0; i < 5; i++) CHECK(!watch(chain[i] = epoll_create1(0), i ? chain[i - 1] : counter, EPOLLIN));
    CHECK(next_ready(chain[4], 0) == -1);
    pid_t writer = CHILD(await_sleep(getppid()); CHECK(!eventfd_write(counter, 1)));
    CHECK(next_ready(chain[4], -1) == chain[3] && next_ready(chain[4], 0) == chain[3] && events(chain[2], 0) == POLLIN);
    EXITS(0, writer);
    CHECK(next_ready(chain[0], 0) == counter && !eventfd_read(counter, &count) && next_ready(chain[4], 0) == -1);
    FAILS(watch(epoll_create1(0), chain[4], EPOLLIN), ELOOP);
    FAILS(watch(chain[0], epoll_create1(0), EPOLLIN), ELOOP);
    CHECK(!close(chain[2]) && !watch(chain[0], chain[4], EPOLLIN));
}

static void epolls_cannot_form_a_loop(void) {
    int one = epoll_create1(0), other = epoll_create1(0), counter = eventfd(1, 0);
    FAILS(watch(one, one, EPOLLIN), EINVAL);
    FAILS(watch(one, other, EPOLLIN | EPOLLEXCLUSIVE), EINVAL);
    CHECK(!watch(other, counter, EPOLLIN) && !watch(one, other, EPOLLIN));
    FAILS(watch(one, other, EPOLLIN), EEXIST);
    FAILS(watch(other, one, EPOLLIN), ELOOP);
    CHECK(!epoll_ctl(one, EPOLL_CTL_DEL, other, 0) && !watch(other, one, EPOLLIN));
    CHECK(!events(one, 0) && next_ready(other, 0) == counter);
}

static void an_inner_epoll_has_one_edge_for_each_event(void) {
    int outer = epoll_create1(0), inner = epoll_create1(0), counter = eventfd(0, 0);
    CHECK(!watch(inner, counter, EPOLLIN) && !watch(outer, inner, EPOLLIN | EPOLLET));
    for (int round = 0; round < 3; round++) {
        CHECK(!eventfd_write(counter, 1) && next_ready(outer, 0) == inner);
        CHECK(events(inner, 0) == POLLIN && next_ready(outer, 0) == -1);
    }
}

/* True if SIGIO, which must be blocked, was pending. */
static int took_sigio(void) {
    sigset_t set = set_of(SIGIO);
    return sigtimedwait(&set, 0, &(struct timespec){0, 0}) == SIGIO;
}

/* nginx's master sets up the channel to each worker like this. */
static void a_ready_file_signals_its_owner(void) {
    char byte;
    mask_signal(SIG_BLOCK, SIGIO);
    for (int is_pipe = 0; is_pipe < 2; is_pipe++) {
        CHECK(!(is_pipe ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) && !fcntl(ends[0], F_GETOWN));
        CHECK(!ioctl(ends[0], FIOASYNC, &(int){1}) && fcntl(ends[0], F_GETFL) & O_ASYNC);
        CHECK(write(ends[1], "a", 1) == 1 && !took_sigio());
        CHECK(!fcntl(ends[0], F_SETOWN, getpid()) && fcntl(ends[0], F_GETOWN) == getpid());
        CHECK(write(ends[1], "b", 1) == 1 && took_sigio() && read(ends[0], &byte, 1) == 1 && !took_sigio());
        CHECK(!fcntl(ends[0], F_SETFL, 0) && write(ends[1], "c", 1) == 1 && !took_sigio());
        CHECK(!fcntl(ends[0], F_SETFL, O_ASYNC) && !close(ends[1]) && took_sigio());
        CHECK(!close(ends[0]) && !took_sigio());
    }
    int file = memfd_create("plain", 0);
    FAILS(ioctl(file, FIOASYNC, &(int){1}), ENOTTY);
    CHECK(!fcntl(file, F_SETFL, O_ASYNC) && !(fcntl(file, F_GETFL) & O_ASYNC));
}

static void an_owner_can_be_a_group_or_a_thread(void) {
    char byte;
    CHECK(!setpgid(0, 0) && !pipe(ends) && !fcntl(ends[1], F_SETFL, O_ASYNC));
    FAILS(fcntl(ends[1], F_SETOWN, INT_MAX), ESRCH);
    FAILS(fcntl(ends[1], F_SETOWN_EX, &(struct f_owner_ex){3, 0}), EINVAL);
    pid_t member = CHILD(pause());
    mask_signal(SIG_BLOCK, SIGIO);
    CHECK(!fcntl(ends[1], F_SETOWN, -getpid()) && fcntl(ends[1], F_GETOWN) == -getpid());
    CHECK(write(ends[1], "abc", 3) == 3 && !took_sigio() && read(ends[0], &byte, 1) == 1 && took_sigio());
    KILLED(SIGIO, member);
    CHECK(!fcntl(ends[1], F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, getpid()}));
    CHECK(read(ends[0], &byte, 1) == 1 && took_sigio());
    NEEDS(!geteuid());
    /* Naming an owner gives nobody the right to signal it. */
    EXITS(0, CHILD(CHECK(!setuid(NOBODY) && !fcntl(ends[1], F_SETOWN, getppid()))));
    CHECK(read(ends[0], &byte, 1) == 1 && !took_sigio());
}

static void *become_nicest(void *unused) {
    CHECK(!setpriority(PRIO_PROCESS, 0, 100) && getpriority(PRIO_PROCESS, 0) == 19);
    return unused;
}

static void each_thread_has_a_nice_value(void) {
    NEEDS(!geteuid());
    CHECK(!setpgid(0, 0) && !setpriority(PRIO_PROCESS, 0, -100) && getpriority(PRIO_PROCESS, getpid()) == -20);
    join(start_thread(become_nicest, 0));
    pid_t child = CHILD(pause());
    CHECK(getpriority(PRIO_PROCESS, child) == -20 && !setpriority(PRIO_PGRP, 0, 5) && getpriority(PRIO_PROCESS, 0) == 5);
    CHECK(!setpriority(PRIO_PROCESS, child, 3) && getpriority(PRIO_PGRP, 0) == 3);
    FILE *fields = fopen("/proc/self/stat", "r");
    int priority, nice;
    CHECK(fields && fscanf(fields, "%*d %*s %*c %*d %*d %*d %*d %*d %*u %*u %*u %*u %*u %*u %*u %*d %*d %d %d", &priority, &nice) == 2);
    CHECK(priority == 25 && nice == 5 && !fclose(fields));
    FAILS(setpriority(PRIO_PROCESS, INT_MAX, 0), ESRCH);
    FAILS(setpriority(PRIO_USER, INT_MAX, 0), ESRCH);
    FAILS(setpriority(3, 0, 0), EINVAL);
    EXITS(0, CHILD(
        CHECK(!setuid(NOBODY) && !setpriority(PRIO_PROCESS, 0, 6));
        FAILS(setpriority(PRIO_PROCESS, 0, 5), EACCES);
        FAILS(setpriority(PRIO_PROCESS, child, 9), EPERM)));
    end_child(child);
}

/* A nice thread's share is about a tenth. The wait ends only if the other stays well ahead for long. */
static void a_nice_thread_gets_less_of_its_cpu(void) {
    clockid_t theirs;
    pin(sched_getcpu());
    pid_t child = CHILD(become_nicest(0); for (;;) {});
    CHECK(!clock_getcpuclockid(child, &theirs));
    while (getpriority(PRIO_PROCESS, child) != 19) nap(1);
    for (long long own = 0, other = 0; own <= 2 * other;) {
        own = -now(CLOCK_PROCESS_CPUTIME_ID), other = -now(theirs);
        while (own + now(CLOCK_PROCESS_CPUTIME_ID) < 100 * MS) {}
        own += now(CLOCK_PROCESS_CPUTIME_ID), other += now(theirs);
    }
    end_child(child);
}

static void a_pipe_keeps_its_bytes_as_it_is_resized(void) {
    unsigned char *data = (unsigned char *)map(MIB / PAGE, ANON), *got = (unsigned char *)map(MIB / PAGE, ANON);
    for (long i = 0; i < MIB; i++) data[i] = i % 251;
    CHECK(!pipe2(ends, O_NONBLOCK) && write(ends[1], data, 50001) == 50001 && read(ends[0], got, MIB) == 50001);
    CHECK(write(ends[1], data, 40000) == 40000);
    FAILS(fcntl(ends[0], F_SETPIPE_SZ, 32768), EBUSY);
    CHECK(fcntl(ends[0], F_SETPIPE_SZ, MIB / 2 + 1) == MIB && fcntl(ends[1], F_GETPIPE_SZ) == MIB);
    CHECK(write(ends[1], data + 40000, 900000) == 900000 && read(ends[0], got, 935000) == 935000);
    CHECK(fcntl(ends[1], F_SETPIPE_SZ, 4 * PAGE) == 4 * PAGE && read(ends[0], got + 935000, 9000) == 5000);
    CHECK(!memcmp(data, got, 940000) && fcntl(ends[1], F_SETPIPE_SZ, 0) == PAGE && write(ends[1], data, MIB) == PAGE);
    pid_t writer = CHILD(CHECK(!fcntl(ends[1], F_SETFL, 0) && write(ends[1], data, PAGE) == PAGE));
    await_sleep(writer);
    CHECK(fcntl(ends[0], F_SETPIPE_SZ, 2 * PAGE) == 2 * PAGE);
    EXITS(0, writer);
    FAILS(fcntl(ends[0], F_SETPIPE_SZ, -1), EINVAL);
    FAILS(fcntl(eventfd(0, 0), F_SETPIPE_SZ, PAGE), EBADF);
    NEEDS(!setuid(NOBODY));
    FAILS(fcntl(ends[0], F_SETPIPE_SZ, 1 << 30), EPERM);
}

enum { GLOBAL = 1, PRIVATE_EXPEDITED = 8, REGISTER_PRIVATE_EXPEDITED = 16, ROUNDS = 200 };
static atomic_int round_begun, round_ended, mine, yours, seen_by_other;
#define RELAXED(operation, ...) atomic_##operation##_explicit(__VA_ARGS__, memory_order_relaxed)

static long barrier(int command) { return syscall(SYS_membarrier, command, 0, 0); }

static void *store_and_load_with_no_barrier(void *unused) {
    for (int round = 1; round <= ROUNDS; round++) {
        while (round_begun != round) sched_yield();
        RELAXED(store, &yours, round);
        atomic_signal_fence(memory_order_seq_cst);
        seen_by_other = RELAXED(load, &mine);
        CHECK(!barrier(PRIVATE_EXPEDITED));
        round_ended = round;
    }
    return unused;
}

/* Of two threads that each store and then load, one must see the other's store. */
static void a_barrier_orders_other_threads(void) {
    FAILS(barrier(PRIVATE_EXPEDITED), EPERM);
    FAILS(barrier(3), EINVAL);
    FAILS(syscall(SYS_membarrier, GLOBAL, 1, 0), EINVAL);
    CHECK(barrier(0) & PRIVATE_EXPEDITED && !barrier(GLOBAL) && !barrier(REGISTER_PRIVATE_EXPEDITED));
    EXITS(0, CHILD(CHECK(!barrier(PRIVATE_EXPEDITED))));
    pthread_t other = start_thread(store_and_load_with_no_barrier, 0);
    for (int round = 1; round <= ROUNDS; round++) {
        round_begun = round;
        RELAXED(store, &mine, round);
        CHECK(!barrier(PRIVATE_EXPEDITED));
        int seen = RELAXED(load, &yours);
        while (round_ended != round) sched_yield();
        CHECK(seen == round || seen_by_other == round);
    }
    join(other);
}

static int sealable_file(void) {
    int fd = memfd_create("sealed", MFD_ALLOW_SEALING);
    CHECK(!fcntl(fd, F_GET_SEALS) && !ftruncate(fd, 2 * PAGE));
    return fd;
}

static void seals_fix_the_size_of_a_file(void) {
    int plain = memfd_create("plain", 0), fd = sealable_file();
    CHECK(fcntl(plain, F_GET_SEALS) == F_SEAL_SEAL);
    FAILS(fcntl(plain, F_ADD_SEALS, F_SEAL_GROW), EPERM);
    FAILS(fcntl(eventfd(0, 0), F_GET_SEALS), EINVAL);
    FAILS(fcntl(fd, F_ADD_SEALS, 1 << 20), EINVAL);
    CHECK(!fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) && !ftruncate(fd, 3 * PAGE));
    FAILS(ftruncate(fd, PAGE), EPERM);
    CHECK(!fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SEAL) && !ftruncate(fd, 3 * PAGE));
    CHECK(pwrite(fd, "a", 1, 3 * PAGE - 1) == 1 && !fallocate(fd, 0, 0, PAGE));
    FAILS(pwrite(fd, "a", 1, 3 * PAGE), EPERM);
    FAILS(ftruncate(fd, 4 * PAGE), EPERM);
    FAILS(fallocate(fd, 0, 0, 4 * PAGE), EPERM);
    FAILS(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE), EPERM);
    CHECK(fcntl(fd, F_GET_SEALS) == (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL));
}

static void a_seal_leaves_no_way_to_write(void) {
    char path[32];
    int fd = sealable_file();
    sprintf(path, "/proc/self/fd/%d", fd);
    FAILS(fcntl(open(path, O_RDONLY), F_ADD_SEALS, F_SEAL_WRITE), EPERM);
    int again = open(path, O_RDWR);
    char *shared = mmap(0, PAGE, PROT_READ, MAP_SHARED, again, 0), *copy = mmap(0, PAGE, RW, MAP_PRIVATE, fd, 0);
    pid_t holder = CHILD(pause());
    CHECK(!munmap(shared, PAGE));
    FAILS(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE), EBUSY);
    end_child(holder);
    CHECK(!fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE) && !WRITING(copy));
    FAILS(write(again, "a", 1), EPERM);
    FAILS(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, PAGE), EPERM);
    FAILS(mmap(0, PAGE, RW, MAP_SHARED, again, 0), EPERM);

    fd = sealable_file();
    char *earlier = mmap(0, PAGE, RW, MAP_SHARED, fd, 0);
    CHECK(!fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) && !WRITING(earlier));
    FAILS(write(fd, "a", 1), EPERM);
    FAILS(mmap(0, PAGE, RW, MAP_SHARED, fd, 0), EPERM);
    CHECK(*(shared = mmap(0, PAGE, PROT_READ, MAP_SHARED, fd, 0)) == 1);
    FAILS(mprotect(shared, PAGE, RW), EACCES);
    FAILS(madvise(shared, PAGE, MADV_REMOVE), EACCES);
}

#define AT(address) (struct sockaddr *)&(address), sizeof(address)

static int bind_udp(struct sockaddr_in *name) {
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    *name = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    CHECK(!bind(fd, AT(*name)) && !getsockname(fd, (void *)name, &(socklen_t){sizeof *name}) && name->sin_port);
    return fd;
}

static void datagrams_keep_their_bounds_and_senders(void) {
    static char bytes[65508];
    struct sockaddr_in name, sender;
    int server = bind_udp(&name), client = socket(AF_INET, SOCK_DGRAM, 0), value;
    FAILS(bind(client, AT(name)), EADDRINUSE);
    FAILS(write(client, "a", 1), EDESTADDRREQ);
    FAILS(listen(server, 1), EOPNOTSUPP);
    FAILS(recv(server, bytes, 9, MSG_DONTWAIT), EAGAIN);
    FAILS(sendto(client, bytes, sizeof bytes, 0, AT(name)), EMSGSIZE);
    CHECK(!getsockopt(server, SOL_SOCKET, SO_TYPE, &value, &(socklen_t){4}) && value == SOCK_DGRAM);
    pid_t child = CHILD(await_sleep(getppid()); CHECK(sendto(client, "first", 5, 0, AT(name)) == 5));
    CHECK(recv(server, bytes, 1, MSG_PEEK | MSG_TRUNC) == 5 && !ioctl(server, FIONREAD, &value) && value == 5);
    EXITS(0, child);
    CHECK(!sendto(client, "", 0, 0, AT(name)) && sendto(client, bytes, 65507, 0, AT(name)) == 65507);
    /* Linux loses a datagram that it cannot copy out. */
    if (is_pagoda()) FAILS(read(server, forbidden(), 9), EFAULT);
    struct msghdr message = {.msg_name = &sender, .msg_namelen = 16, .msg_iov = &(struct iovec){bytes, 2}, .msg_iovlen = 1};
    CHECK(recvmsg(server, &message, 0) == 2 && message.msg_flags == MSG_TRUNC && !memcmp(bytes, "fi", 2));
    CHECK(!recv(server, bytes, 9, 0) && read(server, bytes, sizeof bytes) == 65507 && !events(server, 0));
    CHECK(sender.sin_addr.s_addr == htonl(INADDR_LOOPBACK) && sendto(server, "reply", 5, 0, AT(sender)) == 5);
    CHECK(recvfrom(client, bytes, 9, 0, (void *)&sender, &(socklen_t){16}) == 5 && !memcmp(&sender, &name, sizeof name));
    struct mmsghdr both[2] = {{.msg_hdr = message}, {.msg_hdr = message}};
    CHECK(sendmmsg(client, both, 2, 0) == 2 && both[1].msg_len == 2 && read(server, bytes, 9) + read(server, bytes, 9) == 4);
    /* A sender never waits, and what does not fit is lost. */
    for (int i = 0; i < 100; i++) CHECK(sendto(client, bytes, 60000, 0, AT(name)) == 60000);
    for (value = 0; recv(server, bytes, 1, MSG_DONTWAIT) == 1;) value++;
    CHECK(value > 0 && value < 100);
}

static void a_connected_datagram_socket_hears_only_its_partner(void) {
    char byte;
    struct sockaddr_in names[3], seen;
    int own = bind_udp(names), partner = bind_udp(names + 1), stranger = bind_udp(names + 2);
    FAILS(getpeername(own, (void *)&seen, &(socklen_t){16}), ENOTCONN);
    CHECK(!connect(own, AT(names[1])) && !getpeername(own, (void *)&seen, &(socklen_t){16}) && !memcmp(&seen, names + 1, 16));
    CHECK(sendto(stranger, "s", 1, 0, AT(names[0])) == 1 && sendto(partner, "p", 1, 0, AT(names[0])) == 1);
    CHECK(read(own, &byte, 1) == 1 && byte == 'p' && !events(stranger, 0));
    CHECK(write(own, "o", 1) == 1 && read(partner, &byte, 1) == 1 && byte == 'o' && !close(partner));
    CHECK(write(own, "o", 1) == 1 && events(own, -1) == POLLERR);
    FAILS(read(own, &byte, 1), ECONNREFUSED);
    CHECK(!events(own, 0) && !shutdown(own, SHUT_RDWR) && !read(own, &byte, 1));
    FAILS(send(own, "o", 1, 0), EPIPE);
    CHECK(!connect(own, &(struct sockaddr){.sa_family = AF_UNSPEC}, 16));
    FAILS(getpeername(own, (void *)&seen, &(socklen_t){16}), ENOTCONN);
}

/* PostgreSQL's workers learn of the postmaster's end like this. */
static void an_orphan_gets_the_signal_that_it_asked_for(void) {
    int signal, outcome[2];
    FAILS(prctl(PR_SET_PDEATHSIG, 65L), EINVAL);
    CHECK(!pipe(ends) && !pipe(outcome));
    EXITS(0, CHILD(
        pid_t parent = getpid();
        (void)CHILD(
            sigset_t set = set_of(SIGUSR1);
            siginfo_t info;
            mask_signal(SIG_BLOCK, SIGUSR1);
            CHECK(!prctl(PR_SET_PDEATHSIG, (long)SIGUSR1) && !prctl(PR_GET_PDEATHSIG, &signal) && signal == SIGUSR1);
            EXITS(0, CHILD(CHECK(!prctl(PR_GET_PDEATHSIG, &signal) && !signal)));
            CHECK(write(ends[1], "", 1) == 1 && sigwaitinfo(&set, &info) == SIGUSR1 && info.si_pid == parent);
            CHECK(getppid() != parent && (geteuid() || (!setuid(NOBODY) && !prctl(PR_GET_PDEATHSIG, &signal) && !signal)));
            CHECK(write(outcome[1], "", 1) == 1));
        CHECK(!close(ends[1]) && read(ends[0], &signal, 1) == 1)));
    CHECK(!close(outcome[1]) && read(outcome[0], &signal, 1) == 1);
}

/* Open MPI does not start without an interface. */
static void the_loopback_interface_describes_itself(void) {
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    struct ifreq all[16], it = {.ifr_name = "lo"};
    struct ifconf list = {0};
    CHECK(!ioctl(fd, SIOCGIFCONF, &list) && list.ifc_len >= (int)sizeof it);
    list = (struct ifconf){sizeof it - 1, {(void *)all}};
    CHECK(!ioctl(fd, SIOCGIFCONF, &list) && !list.ifc_len);
    list.ifc_len = sizeof all;
    CHECK(!ioctl(fd, SIOCGIFCONF, &list) && list.ifc_len && list.ifc_len % sizeof it == 0 && !strcmp(all->ifr_name, "lo"));
    CHECK(!ioctl(fd, SIOCGIFADDR, &it) && !memcmp(&it.ifr_addr, &all->ifr_addr, 8));
    CHECK(it.ifr_addr.sa_family == AF_INET && !memcmp(it.ifr_addr.sa_data, "\0\0\x7f\0\0\1", 6));
    CHECK(!ioctl(fd, SIOCGIFNETMASK, &it) && !memcmp(it.ifr_netmask.sa_data, "\0\0\xff\0\0\0", 6));
    CHECK(!ioctl(fd, SIOCGIFFLAGS, &it) && it.ifr_flags == (IFF_UP | IFF_LOOPBACK | IFF_RUNNING));
    CHECK(!ioctl(fd, SIOCGIFMTU, &it) && it.ifr_mtu == 65536);
    CHECK(!ioctl(fd, SIOCGIFHWADDR, &it) && it.ifr_hwaddr.sa_family == 772);
    CHECK(if_nametoindex("lo") == 1 && !strcmp(if_indextoname(1, it.ifr_name), "lo") && !if_indextoname(9999, it.ifr_name));
    FAILS(ioctl(fd, SIOCGIFFLAGS, &(struct ifreq){.ifr_name = "low"}), ENODEV);
}

static void a_process_has_few_signalfds(void) {
    NEEDS(is_pagoda());
    int last = -1;
    for (int i = 0; i < 32; i++) CHECK((last = open_signals(-1, SIGURG, 0)) >= 0);
    FAILS(open_signals(-1, SIGURG, 0), EMFILE);
    CHECK(!close(last) && (last = open_signals(-1, SIGURG, 0)) >= 0 && !raise(SIGURG) && events(last, 0) == POLLIN);
}

static void a_poll_can_name_one_stream_many_times(void) {
    static struct pollfd requests[1000];
    CHECK(!pipe(ends));
    for (size_t i = 0; i < COUNT(requests); i++) requests[i] = (struct pollfd){ends[0], i % 2 ? POLLIN : POLLPRI, 0};
    pid_t child = CHILD(CHECK(poll(requests, COUNT(requests), -1) == 500 && requests[999].revents == POLLIN));
    await_sleep(child);
    CHECK(write(ends[1], "", 1) == 1);
    EXITS(0, child);
}

static atomic_int has_finished;

static void *keep_waking(void *counter) {
    while (!has_finished) CHECK(!eventfd_write((long)counter, 1));
    return 0;
}

/* Once the middle of a chain has closed, the chain may be linked the other way round. A wake-up that
 * was still on its way up would then come back to a lock that it holds. */
static void an_epoll_can_close_under_a_wake_up(void) {
    long counter = eventfd(0, 0);
    int bottom = epoll_create1(0), top = epoll_create1(0);
    CHECK(!watch(bottom, counter, EPOLLIN | EPOLLET));
    pthread_t waker = start_thread(keep_waking, (void *)counter);
    for (int round = 0; round < 300; round++) {
        int middle = epoll_create1(0);
        CHECK(!watch(middle, bottom, EPOLLIN) && !watch(top, middle, EPOLLIN));
        next_ready(bottom, 0), next_ready(middle, 0), next_ready(top, 0);
        CHECK(!close(middle));
        /* A wake-up may be what lets go of the middle last. */
        while (watch(bottom, top, EPOLLIN)) CHECK(errno == ELOOP);
        CHECK(!epoll_ctl(bottom, EPOLL_CTL_DEL, top, 0));
    }
    has_finished = 1;
    join(waker);
}

static const struct test_case cases[] = {
    CASE(a_signalfd_gives_each_signal_its_details), CASE(a_signalfd_serves_whoever_waits_on_it),
    CASE(a_timerfd_expires_no_sooner_than_it_should), CASE(a_timerfd_counts_what_was_not_read),
    CASE(events_pass_up_a_chain_of_epolls), CASE(epolls_cannot_form_a_loop),
    CASE(an_inner_epoll_has_one_edge_for_each_event),
    CASE(a_ready_file_signals_its_owner), CASE(an_owner_can_be_a_group_or_a_thread),
    CASE(each_thread_has_a_nice_value), CASE(a_nice_thread_gets_less_of_its_cpu),
    CASE(a_pipe_keeps_its_bytes_as_it_is_resized),
    CASE(a_barrier_orders_other_threads),
    CASE(seals_fix_the_size_of_a_file), CASE(a_seal_leaves_no_way_to_write),
    CASE(datagrams_keep_their_bounds_and_senders), CASE(a_connected_datagram_socket_hears_only_its_partner),
    CASE(an_orphan_gets_the_signal_that_it_asked_for), CASE(the_loopback_interface_describes_itself),
    CASE(a_process_has_few_signalfds), CASE(a_poll_can_name_one_stream_many_times),
    CASE(an_epoll_can_close_under_a_wake_up),
};

int main(int argc, char **argv) { return RUN(cases, argc, argv); }
