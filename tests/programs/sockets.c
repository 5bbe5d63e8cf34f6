/* Unix sockets, loopback TCP, named pipes, and waiting for them with epoll. */
#include "check.h"
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

static int ends[2];
static char bytes[64];
static struct sockaddr_in server;
#define AT(address) (struct sockaddr *)&(address), sizeof(address)

static int events(int fd, int wanted, int timeout_ms) {
    struct pollfd request = {fd, wanted, 0};
    CHECK(poll(&request, 1, timeout_ms) >= 0);
    return request.revents;
}

static int listen_tcp(void) {
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t len = sizeof server;
    server = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    CHECK(!bind(fd, AT(server)) && !listen(fd, 8) && !getsockname(fd, (void *)&server, &len));
    CHECK(len == sizeof server && server.sin_port);
    return fd;
}

static void connect_ends(int tcp) {
    if (!tcp) {
        CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
        return;
    }
    int listener = listen_tcp();
    CHECK(!connect(ends[0] = socket(AF_INET, SOCK_STREAM, 0), AT(server)));
    CHECK((ends[1] = accept(listener, 0, 0)) >= 0 && !close(listener));
}

static void a_long_stream_arrives_in_order(void) {
    unsigned char *data = (unsigned char *)map(MIB / PAGE, ANON), part[3001];
    for (long i = 0; i < MIB; i++) data[i] = i % 251;
    for (int tcp = 0; tcp < 2; tcp++) {
        connect_ends(tcp);
        pid_t writer = CHILD(CHECK(write(ends[0], data, MIB) == MIB));
        close(ends[0]);
        long total = 0;
        for (long got; (got = recv(ends[1], part, sizeof part, MSG_WAITALL)); total += got) {
            CHECK((got == sizeof part || got == MIB - total) && !memcmp(part, data + total, got));
        }
        CHECK(total == MIB);
        EXITS(0, writer);
    }
}

static void tcp_has_addresses(void) {
    int listener = listen_tcp(), client = socket(AF_INET, SOCK_STREAM, 0), other = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in own, seen;
    socklen_t len = sizeof own;
    FAILS(bind(other, AT(server)), EADDRINUSE);
    FAILS(getpeername(client, (void *)&own, &len), ENOTCONN);
    FAILS(read(client, bytes, 1), ENOTCONN);
    FAILS(accept(client, 0, 0), EINVAL);
    CHECK(!events(listener, POLLIN, 0) && !connect(client, AT(server)) && events(listener, POLLIN, -1) == POLLIN);
    FAILS(connect(client, AT(server)), EISCONN);
    int served = accept4(listener, (void *)&seen, &len, SOCK_NONBLOCK | SOCK_CLOEXEC);
    CHECK(!getsockname(client, (void *)&own, &len) && !memcmp(&own, &seen, sizeof own));
    CHECK(own.sin_addr.s_addr == htonl(INADDR_LOOPBACK) && own.sin_port != server.sin_port);
    CHECK(!getpeername(client, (void *)&seen, &len) && !memcmp(&server, &seen, sizeof seen));
    CHECK(fcntl(served, F_GETFD) == FD_CLOEXEC);
    FAILS(read(served, bytes, 1), EAGAIN);
    CHECK(!connect(other, AT(server)) && events(listener, POLLIN, -1) && !close(listener));
    FAILS(read(other, bytes, 1), ECONNRESET);
    FAILS(connect(socket(AF_INET, SOCK_STREAM, 0), AT(server)), ECONNREFUSED);
}

static void unix_sockets_have_names(void) {
    for (int abstract = 0; abstract < 2; abstract++) {
        struct sockaddr_un name = {.sun_family = AF_UNIX}, seen = {0};
        socklen_t len = sizeof seen;
        struct stat status;
        int listener = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
        sprintf(name.sun_path + abstract, "/tmp/socket-%d", getpid());
        FAILS(connect(client, AT(name)), abstract ? ECONNREFUSED : ENOENT);
        FAILS(listen(listener, 1), EINVAL);
        CHECK(!bind(listener, AT(name)));
        FAILS(bind(client, AT(name)), EADDRINUSE);
        FAILS(connect(client, AT(name)), ECONNREFUSED);
        CHECK(!listen(listener, 1) && !connect(client, AT(name)) && write(client, "a", 1) == 1);
        CHECK(read(accept(listener, (void *)&seen, &len), bytes, 9) == 1 && len == sizeof(sa_family_t));
        len = sizeof seen;
        CHECK(!getpeername(client, (void *)&seen, &len) && !memcmp(&seen, &name, sizeof name));
        if (abstract) continue;
        CHECK(len == offsetof(struct sockaddr_un, sun_path) + strlen(name.sun_path) + 1);
        CHECK(!stat(name.sun_path, &status) && S_ISSOCK(status.st_mode));
        FAILS(open(name.sun_path, O_RDWR), ENXIO);
        CHECK(!unlink(name.sun_path));
    }
}

static void each_direction_ends_by_itself(void) {
    for (int tcp = 0; tcp < 2; tcp++) {
        int unread;
        connect_ends(tcp);
        CHECK(write(ends[0], "abc", 3) == 3 && !shutdown(ends[0], SHUT_WR) && events(ends[1], POLLRDHUP, -1));
        CHECK(events(ends[1], POLLIN | POLLOUT, 0) == (POLLIN | POLLOUT));
        FAILS(send(ends[0], "x", 1, MSG_NOSIGNAL), EPIPE);
        KILLED(SIGPIPE, CHILD(signal(SIGPIPE, SIG_DFL); CHECK(write(ends[0], "x", 1))));
        CHECK(recv(ends[1], bytes, 9, MSG_PEEK) == 3 && !ioctl(ends[1], FIONREAD, &unread) && unread == 3);
        FAILS(read(ends[1], mmap(0, PAGE, PROT_NONE, ANON, -1, 0), 3), EFAULT);
        CHECK(read(ends[1], bytes, 9) == 3 && !memcmp(bytes, "abc", 3) && read(ends[1], bytes, 9) == 0);
        CHECK(write(ends[1], "d", 1) == 1 && !close(ends[1]) && read(ends[0], bytes, 9) == 1);
        CHECK(read(ends[0], bytes, 9) == 0 && events(ends[0], 0, -1) == POLLHUP);

        connect_ends(tcp);
        CHECK(write(ends[0], "unread", 6) == 6 && events(ends[1], POLLIN, -1) && !close(ends[1]));
        FAILS(read(ends[0], bytes, 9), ECONNRESET);
        CHECK(read(ends[0], bytes, 9) == 0);
    }
}

static void a_full_socket_makes_its_writer_wait(void) {
    static char block[PAGE];
    struct timeval moment = {0, 10000};
    connect_ends(0);
    while (send(ends[0], block, sizeof block, MSG_DONTWAIT) > 0) {}
    CHECK(errno == EAGAIN && !events(ends[0], POLLOUT, 0));
    CHECK(!setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &moment, sizeof moment));
    FAILS(read(ends[0], bytes, 1), EAGAIN);
    pid_t reader = CHILD(while (recv(ends[1], block, sizeof block, MSG_DONTWAIT) > 0) {});
    CHECK(events(ends[0], POLLOUT, -1) == POLLOUT);
    EXITS(0, reader);
}

static int option(int fd, int level, int name) {
    int value;
    socklen_t len = sizeof value;
    CHECK(!getsockopt(fd, level, name, &value, &len) && len == sizeof value);
    return value;
}

static void options_and_refusals(void) {
    int listener = listen_tcp(), on = 1;
    CHECK(option(listener, SOL_SOCKET, SO_TYPE) == SOCK_STREAM && option(listener, SOL_SOCKET, SO_ACCEPTCONN));
    CHECK(!option(listener, SOL_SOCKET, SO_ERROR) && !option(listener, IPPROTO_TCP, TCP_NODELAY));
    CHECK(!setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) && option(listener, IPPROTO_TCP, TCP_NODELAY));
    FAILS(setsockopt(listener, SOL_SOCKET, 9999, &on, sizeof on), ENOPROTOOPT);
    FAILS(setsockopt(listener, SOL_SOCKET, SO_KEEPALIVE, &on, 1), EINVAL);
    FAILS(listen(open("/dev/null", O_RDONLY), 1), ENOTSOCK);
    FAILS(socket(9999, SOCK_STREAM, 0), EAFNOSUPPORT);
    FAILS(socketpair(AF_INET, SOCK_STREAM, 0, ends), EOPNOTSUPP);
    FAILS(bind(listener, (void *)&server, 3), EINVAL);
    FAILS(lseek(listener, 0, SEEK_SET), ESPIPE);
}

static void descriptors_travel_with_their_byte(void) {
    union { struct cmsghdr head; char room[CMSG_SPACE(sizeof(int))]; } control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, 1}, .msg_iovlen = 1};
    int passed[2], got;
    connect_ends(0);
    CHECK(!pipe(passed));
    control.head = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof got), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.head), &passed[1], sizeof got);
    message.msg_control = &control, message.msg_controllen = sizeof control;
    for (int i = 0; i < 3; i++) CHECK(sendmsg(ends[0], &message, 0) == 1);
    CHECK(!close(passed[1]));
    message.msg_iov->iov_len = sizeof bytes;
    CHECK(recvmsg(ends[1], &message, MSG_CMSG_CLOEXEC) == 1 && control.head.cmsg_len == CMSG_LEN(sizeof got));
    memcpy(&got, CMSG_DATA(&control.head), sizeof got);
    CHECK(fcntl(got, F_GETFD) == FD_CLOEXEC && write(got, "x", 1) == 1 && !close(got));
    message.msg_controllen = 0;
    CHECK(recvmsg(ends[1], &message, 0) == 1 && message.msg_flags == MSG_CTRUNC);
    /* The third is still on its way, and keeps the pipe open until its socket closes. */
    CHECK(read(passed[0], bytes, 9) == 1 && !events(passed[0], POLLIN, 0) && !close(ends[1]));
    CHECK(read(passed[0], bytes, 9) == 0);
}

static void sendfile_reaches_sockets_and_files(void) {
    static char data[10000], copy[sizeof data];
    int file = memfd_create("from", 0), other = memfd_create("to", 0);
    off_t offset = 7;
    for (size_t i = 0; i < sizeof data; i++) data[i] = i % 251;
    connect_ends(1);
    CHECK(write(file, data, sizeof data) == sizeof data && !lseek(file, 0, SEEK_SET));
    CHECK(sendfile(ends[0], file, &offset, MIB) == sizeof data - 7 && offset == sizeof data);
    CHECK(recv(ends[1], copy, sizeof data - 7, MSG_WAITALL) == sizeof data - 7 && !memcmp(copy, data + 7, sizeof data - 7));
    CHECK(sendfile(other, file, 0, 5000) == 5000 && lseek(file, 0, SEEK_CUR) == 5000);
    CHECK(pread(other, copy, sizeof copy, 0) == 5000 && !memcmp(copy, data, 5000));
    CHECK(sendfile(other, file, &offset, 1) == 0);
    FAILS(sendfile(other, ends[0], 0, 1), EINVAL);
}

static int epoll;

static int control(int action, int fd, unsigned wanted) {
    return epoll_ctl(epoll, action, fd, &(struct epoll_event){wanted, {.u64 = 0x1234567800000000 + fd}});
}

/* The events of the one descriptor that is ready, which must be `fd`, or 0. */
static unsigned next_event(int fd, int timeout_ms) {
    struct epoll_event found[4];
    int count = epoll_wait(epoll, found, COUNT(found), timeout_ms);
    CHECK(count == 0 || (count == 1 && found[0].data.u64 == 0x1234567800000000ULL + fd));
    return count ? found[0].events : 0;
}

static void epoll_reports_levels_edges_and_single_shots(void) {
    CHECK((epoll = epoll_create1(0)) >= 0 && !pipe(ends) && !control(EPOLL_CTL_ADD, ends[0], EPOLLIN));
    int fd = ends[0];
    CHECK(!next_event(fd, 2) && !events(epoll, POLLIN, 0) && write(ends[1], "abcd", 4) == 4);
    CHECK(events(epoll, POLLIN, 0) && next_event(fd, 0) == EPOLLIN && next_event(fd, 0) == EPOLLIN);
    CHECK(!control(EPOLL_CTL_MOD, fd, EPOLLIN | EPOLLET) && next_event(fd, 0) == EPOLLIN);
    CHECK(read(fd, bytes, 1) == 1 && !next_event(fd, 0) && write(ends[1], "e", 1) == 1 && next_event(fd, 0));
    CHECK(!control(EPOLL_CTL_MOD, fd, EPOLLIN | EPOLLONESHOT) && next_event(fd, 0) == EPOLLIN);
    CHECK(write(ends[1], "f", 1) == 1 && !close(ends[1]) && !next_event(fd, 0));
    CHECK(!control(EPOLL_CTL_MOD, fd, 0) && next_event(fd, 0) == EPOLLHUP);
    CHECK(!control(EPOLL_CTL_DEL, fd, 0) && !next_event(fd, 0));
}

static void epoll_forgets_a_file_at_its_last_close(void) {
    connect_ends(0);
    int copy = dup(ends[0]);
    CHECK((epoll = epoll_create1(0)) >= 0 && !control(EPOLL_CTL_ADD, ends[0], EPOLLOUT) && !close(ends[0]));
    CHECK(next_event(ends[0], 0) == EPOLLOUT && !close(copy) && !next_event(ends[0], 0));
    CHECK(read(ends[1], bytes, 1) == 0);
}

/* Each descriptor of a file is an interest of its own, and one call reports each of them once. */
static void epoll_tells_duplicated_descriptors_apart(void) {
    enum { COPIES = 5 };
    struct epoll_event found[2 * COPIES];
    int copies[COPIES];
    CHECK((epoll = epoll_create1(0)) >= 0 && !pipe(ends) && write(ends[1], "a", 1) == 1);
    for (int i = 0; i < COPIES; i++) CHECK(!control(EPOLL_CTL_ADD, copies[i] = dup2(ends[0], 100 + i), EPOLLIN));
    FAILS(control(EPOLL_CTL_DEL, ends[0], 0), ENOENT);
    CHECK(!control(EPOLL_CTL_DEL, copies[0], 0) && !close(copies[1]));
    unsigned seen = 0;
    for (int i = 1; i < COPIES; i++) {
        CHECK(epoll_wait(dup(epoll), found, 1, 0) == 1);
        seen |= 1u << ((int)found[0].data.u64 - copies[0]);
    }
    CHECK(seen == (1u << COPIES) - 2 && epoll_wait(epoll, found, COUNT(found), 0) == COPIES - 1);
    /* The closed number now names another file, which the old interest is not about. */
    CHECK(dup2(eventfd(0, 0), copies[1]) == copies[1] && !control(EPOLL_CTL_ADD, copies[1], EPOLLIN));
    CHECK(!control(EPOLL_CTL_DEL, copies[1], 0) && epoll_wait(epoll, found, COUNT(found), 0) == COPIES - 1);
}

static void epoll_takes_turns_and_refuses_misuse(void) {
    struct epoll_event first, second;
    int one = eventfd(1, 0), other = eventfd(1, 0);
    CHECK((epoll = epoll_create1(0)) >= 0 && !control(EPOLL_CTL_ADD, one, EPOLLIN));
    FAILS(control(EPOLL_CTL_ADD, one, EPOLLIN), EEXIST);
    FAILS(control(EPOLL_CTL_MOD, other, EPOLLIN), ENOENT);
    FAILS(control(EPOLL_CTL_ADD, epoll, EPOLLIN), EINVAL);
    FAILS(control(EPOLL_CTL_ADD, memfd_create("file", 0), EPOLLIN), EPERM);
    FAILS(epoll_wait(one, &first, 1, 0), EINVAL);
    FAILS(epoll_wait(epoll, mmap(0, PAGE, PROT_NONE, ANON, -1, 0), 1, 0), EFAULT);
    CHECK(!control(EPOLL_CTL_ADD, other, EPOLLIN));
    CHECK(epoll_wait(epoll, &first, 1, 0) == 1 && epoll_wait(epoll, &second, 1, 0) == 1);
    CHECK(first.data.u64 != second.data.u64);
    catch_signal(SIGUSR1, do_nothing, SA_RESTART);
    pid_t sender = pester(SIGUSR1);
    FAILS(epoll_wait(epoll_create1(0), &first, 1, -1), EINTR);
    end_child(sender);
}

static void waiting_to_write_to_a_ready_epoll_frees_the_cpu(void) {
    pin(0);
    CHECK((epoll = epoll_create1(0)) >= 0 && !control(EPOLL_CTL_ADD, eventfd(1, 0), EPOLLIN));
    catch_signal(SIGUSR1, do_nothing, 0);
    pid_t sender = pester(SIGUSR1);
    FAILS(poll(&(struct pollfd){epoll, POLLOUT, 0}, 1, -1), EINTR);
    end_child(sender);
}

static void volley(int own, int other) {
    eventfd_t count;
    CHECK((epoll = epoll_create1(0)) >= 0 && !control(EPOLL_CTL_ADD, own, EPOLLIN | EPOLLET));
    for (int i = 0; i < 300; i++) CHECK(next_event(own, -1) && !eventfd_read(own, &count) && !eventfd_write(other, 1));
}

static void no_edge_is_lost_between_processes(void) {
    int one = eventfd(1, 0), other = eventfd(0, 0);
    pid_t child = CHILD(volley(other, one));
    volley(one, other);
    EXITS(0, child);
}

static void eventfd_counts(void) {
    eventfd_t count;
    int sum = eventfd(2, EFD_NONBLOCK), semaphore = eventfd(2, EFD_SEMAPHORE);
    CHECK(!eventfd_write(sum, 3) && !eventfd_read(sum, &count) && count == 5);
    FAILS(eventfd_read(sum, &count), EAGAIN);
    FAILS(read(sum, bytes, 7), EINVAL);
    FAILS(eventfd_write(sum, UINT64_MAX), EINVAL);
    CHECK(!eventfd_write(sum, UINT64_MAX - 1) && events(sum, POLLIN | POLLOUT, 0) == POLLIN);
    FAILS(eventfd_write(sum, 1), EAGAIN);
    CHECK(!eventfd_read(semaphore, &count) && count == 1 && events(semaphore, POLLIN, 0));
}

static void a_named_pipe_waits_for_its_other_side(void) {
    char path[32];
    sprintf(path, "/tmp/fifo-%d", getpid());
    CHECK(!mkfifo(path, 0600));
    FAILS(open(path, O_WRONLY | O_NONBLOCK), ENXIO);
    pid_t writer = CHILD(CHECK(write(open(path, O_WRONLY), "ab", 2) == 2));
    int reader = open(path, O_RDONLY);
    CHECK(read(reader, bytes, 1) == 1 && ending(writer) == 0 && events(reader, 0, 0) == POLLHUP && !close(reader));
    /* What was left went with the last user, and no writer has hung up on this reader yet. */
    CHECK((reader = open(path, O_RDONLY | O_NONBLOCK)) >= 0 && !events(reader, POLLIN, 0) && !read(reader, bytes, 1));
    int both = open(path, O_RDWR);
    CHECK(write(both, "c", 1) == 1 && read(both, bytes, 9) == 1 && !unlink(path));
}

static void descriptors_have_names(void) {
    char path[32], target[64] = "";
    CHECK(!pipe(ends));
    sprintf(path, "/proc/self/fd/%d", ends[1]);
    CHECK(readlink(path, target, sizeof target) > 0 && !strncmp(target, "pipe:[", 6));
    int again = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
    CHECK(write(again, "x", 1) == 1 && !close(again) && !close(ends[1]) && read(ends[0], bytes, 9) == 1);
    FAILS(open(path, O_WRONLY), ENOENT);
    int file = memfd_create("name", 0);
    sprintf(path, "/proc/self/fd/%d", file);
    CHECK(write(file, "abc", 3) == 3 && read(open(path, O_RDONLY), bytes, 9) == 3);
    CHECK(readlink(path, target, sizeof target) == 21 && !strncmp(target, "/memfd:name (deleted)", 21));
}

static void a_ready_epoll_is_not_writable(void) {
    int epoll = epoll_create1(0);
    CHECK(!pipe(ends) && !epoll_ctl(epoll, EPOLL_CTL_ADD, ends[1], &(struct epoll_event){.events = EPOLLOUT}));
    pid_t sleeper = CHILD(pin(0); events(epoll, POLLOUT, -1));
    pin(0);
    await_sleep(sleeper);
    end_child(sleeper);
    CHECK(events(epoll, POLLIN | POLLOUT, 0) == POLLIN);
}

static void shutdown_ends_a_unix_accept(void) {
    struct sockaddr_un name = {AF_UNIX, "\0shut"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!bind(listener, AT(name)) && !listen(listener, 1));
    pid_t acceptor = CHILD(FAILS(accept(listener, 0, 0), EINVAL));
    await_sleep(acceptor);
    CHECK(!shutdown(listener, SHUT_RDWR));
    EXITS(0, acceptor);
    FAILS(connect(socket(AF_UNIX, SOCK_STREAM, 0), AT(name)), ECONNREFUSED);
}

static void unread_data_has_a_total_limit(void) {
    NEEDS(is_pagoda());
    char *data = map(64, ANON);
    int listener = listen_tcp(), fd;
    for (long sent = 1; sent > 0; close(fd)) {
        CHECK(!connect(fd = socket(AF_INET, SOCK_STREAM, 0), AT(server)));
        sent = write(fd, data, 60 * PAGE);
    }
    CHECK(errno == ENOBUFS && !close(listener));
    connect_ends(1);
    CHECK(write(ends[0], data, PAGE) == PAGE);
}

static int set_option(int fd, int level, int name, int value) { return setsockopt(fd, level, name, &value, sizeof value); }

static void options_have_linuxs_defaults_and_bounds(void) {
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(option(fd, IPPROTO_TCP, TCP_KEEPIDLE) > 0 && option(fd, IPPROTO_TCP, TCP_KEEPINTVL) > 0);
    CHECK(option(fd, IPPROTO_TCP, TCP_KEEPCNT) > 0 && option(fd, IPPROTO_TCP, TCP_QUICKACK) == 1);
    CHECK(!set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1 << 16) && option(fd, SOL_SOCKET, SO_KEEPALIVE) == 1);
    CHECK(!set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 300) && option(fd, IPPROTO_TCP, TCP_KEEPIDLE) == 300);
    FAILS(set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 0), EINVAL);
    FAILS(set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 128), EINVAL);
    FAILS(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 1000000}, sizeof(struct timeval)), EDOM);

    int ready = eventfd(1, 0);
    CHECK((epoll = epoll_create1(0)) >= 0);
    FAILS(control(EPOLL_CTL_ADD, ready, EPOLLIN | EPOLLEXCLUSIVE | EPOLLONESHOT), EINVAL);
    CHECK(!control(EPOLL_CTL_ADD, ready, EPOLLIN | EPOLLEXCLUSIVE) && next_event(ready, 0) == EPOLLIN);
    FAILS(control(EPOLL_CTL_MOD, ready, EPOLLIN), EINVAL);
}

static void a_message_names_its_sender(void) {
    struct sockaddr_un name = {.sun_family = AF_UNIX}, seen = {0};
    socklen_t len = sizeof seen;
    sprintf(name.sun_path + 1, "sender-%d", getpid());
    connect_ends(0);
    CHECK(!bind(ends[0], AT(name)));
    FAILS(recvfrom(ends[1], bytes, 9, MSG_DONTWAIT, (void *)&seen, &len), EAGAIN);
    CHECK(write(ends[0], "a", 1) == 1 && recvfrom(ends[1], bytes, 9, 0, (void *)&seen, &len) == 1);
    CHECK(len == sizeof name && !memcmp(&seen, &name, len));
    CHECK(!getpeername(ends[1], (void *)&seen, &len) && len == sizeof name);
    CHECK(write(ends[1], "b", 1) == 1 && recvfrom(ends[0], bytes, 9, 0, (void *)&seen, &len) == 1 && len == 0);
    FAILS(sendto(ends[1], "c", 1, 0, AT(name)), EISCONN);
    FAILS(sendmsg(ends[1], &(struct msghdr){.msg_iov = (void *)map(8, ANON), .msg_iovlen = 1025}, 0), EMSGSIZE);
}

static void a_peek_sees_all_that_a_read_would(void) {
    union { struct cmsghdr head; char room[CMSG_SPACE(sizeof(int))]; } control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, 1}, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    int passed = eventfd(0, 0), got;
    connect_ends(0);
    control.head = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof got), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.head), &passed, sizeof got);
    CHECK(sendmsg(ends[0], &message, 0) == 1);
    for (int peeks = 1; peeks >= 0; peeks--) {
        CHECK(recvmsg(ends[1], &message, peeks ? MSG_PEEK : 0) == 1 && message.msg_controllen == sizeof control);
        memcpy(&got, CMSG_DATA(&control.head), sizeof got);
        CHECK(got != passed && !eventfd_write(got, 1));
    }
    connect_ends(1);
    pid_t writer = CHILD(CHECK(write(ends[0], "ab", 2) == 2); nap(20); CHECK(write(ends[0], "cd", 2) == 2));
    CHECK(recv(ends[1], bytes, 4, MSG_PEEK | MSG_WAITALL) == 4 && read(ends[1], bytes, 9) == 4);
    EXITS(0, writer);
}

enum { WAITERS = 6 };

static void *read_a_byte(void *unused) { char byte; (void)unused; return (void *)read(ends[0], &byte, 1); }

/* A write wakes only the first reader, so each must wake the next: for data, and for the end of it. */
static void every_waiting_reader_is_served(void) {
    for (int use_pipe = 0; use_pipe < 2; use_pipe++) {
        pthread_t readers[WAITERS];
        long total = 0;
        if (use_pipe) CHECK(!pipe(ends));
        else connect_ends(0);
        for (int i = 0; i < WAITERS; i++) readers[i] = start_thread(read_a_byte, 0);
        nap(20);
        CHECK(write(ends[1], bytes, WAITERS / 2) == WAITERS / 2);
        while (events(ends[0], POLLIN, 0)) nap(1);
        CHECK(!close(ends[1]));
        for (int i = 0; i < WAITERS; i++) total += (long)join(readers[i]);
        CHECK(total == WAITERS / 2);
    }
}

/* Sends `fd` through `socket`, or receives one if `fd` is -1. Gives the descriptor, or -1. */
static int pass(int socket, int fd) {
    union { struct cmsghdr head; char room[CMSG_SPACE(sizeof fd)]; } control = {
        {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, 1}, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    memcpy(CMSG_DATA(&control.head), &fd, sizeof fd);
    if ((fd < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, 0)) != 1) return -1;
    memcpy(&fd, CMSG_DATA(&control.head), sizeof fd);
    return fd;
}

/* nginx's master hands each worker the channels to the others. */
static void a_unix_socket_can_be_passed(void) {
    for (int type = SOCK_STREAM; type <= SOCK_DGRAM; type++) {
        int channel[2], got;
        CHECK(!socketpair(AF_UNIX, type, 0, ends) && !socketpair(AF_UNIX, SOCK_STREAM, 0, channel));
        CHECK(pass(ends[0], channel[0]) >= 0 && pass(ends[0], channel[0]) >= 0 && !close(channel[0]));
        CHECK((got = pass(ends[1], -1)) >= 0 && write(got, "x", 1) == 1 && !close(got) && read(channel[1], bytes, 9) == 1);
        CHECK(!events(channel[1], POLLIN, 0) && !close(ends[1]) && !read(channel[1], bytes, 9));
    }
}

/* Linux allows these, and collects the garbage later. */
static void sockets_cannot_keep_each_other_open(void) {
    NEEDS(is_pagoda());
    int other[2];
    connect_ends(0);
    FAILS(pass(ends[0], ends[1]), ETOOMANYREFS);
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, other) && pass(ends[0], other[1]) >= 0);
    FAILS(pass(other[0], ends[1]), ETOOMANYREFS);
    CHECK(pass(ends[1], -1) >= 0 && pass(other[0], ends[1]) >= 0);

    struct sockaddr_un name = {AF_UNIX, "\0cycle"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!bind(listener, AT(name)) && !listen(listener, 1) && !connect(client, AT(name)));
    FAILS(pass(client, listener), ETOOMANYREFS);
    CHECK(accept(listener, 0, 0) >= 0 && pass(client, listener) >= 0);
}

static const struct test_case cases[] = {
    CASE(options_have_linuxs_defaults_and_bounds), CASE(a_message_names_its_sender),
    CASE(a_peek_sees_all_that_a_read_would), CASE(every_waiting_reader_is_served),
    CASE(a_ready_epoll_is_not_writable), CASE(shutdown_ends_a_unix_accept), CASE(unread_data_has_a_total_limit),
    CASE(a_long_stream_arrives_in_order), CASE(tcp_has_addresses), CASE(unix_sockets_have_names),
    CASE(each_direction_ends_by_itself), CASE(a_full_socket_makes_its_writer_wait), CASE(options_and_refusals),
    CASE(descriptors_travel_with_their_byte), CASE(sendfile_reaches_sockets_and_files),
    CASE(epoll_reports_levels_edges_and_single_shots), CASE(epoll_forgets_a_file_at_its_last_close),
    CASE(epoll_takes_turns_and_refuses_misuse), CASE(no_edge_is_lost_between_processes), CASE(eventfd_counts),
    CASE(a_named_pipe_waits_for_its_other_side), CASE(descriptors_have_names),
    CASE(waiting_to_write_to_a_ready_epoll_frees_the_cpu), CASE(epoll_tells_duplicated_descriptors_apart),
    CASE(a_unix_socket_can_be_passed), CASE(sockets_cannot_keep_each_other_open),
};

int main(int argc, char **argv) { return RUN(cases, argc, argv); }
