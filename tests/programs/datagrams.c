/* Unix datagram sockets, and receiving several messages in one call. UDP is in server-calls.c. */
#include "check.h"
#include <arpa/inet.h>
#include <poll.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>

static int ends[2];
static char bytes[64];
#define AT(address) (struct sockaddr *)&(address), sizeof(address)

static void make_pair(void) { CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends)); }

static int events(int fd, int wanted) {
    struct pollfd request = {fd, wanted, 0};
    CHECK(poll(&request, 1, 0) >= 0);
    return request.revents;
}

/* Makes a socket with a name of this process's own: a path, or else an abstract name. */
static int named(int type, struct sockaddr_un *name, const char *word, int is_abstract) {
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    sprintf(name->sun_path + is_abstract, "/tmp/%s-%d", word, getpid());
    int fd = socket(AF_UNIX, type, 0);
    CHECK(!bind(fd, AT(*name)));
    return fd;
}

static void messages_keep_their_bounds(void) {
    make_pair();
    CHECK(write(ends[0], "one", 3) == 3 && !send(ends[0], "", 0, 0) && write(ends[0], "three", 5) == 5);
    CHECK(recv(ends[1], bytes, 2, MSG_PEEK | MSG_TRUNC) == 3 && read(ends[1], bytes, 64) == 3 && !memcmp(bytes, "one", 3));
    CHECK(!recv(ends[1], bytes, 64, 0));
    struct sockaddr_un from;
    struct msghdr message = {.msg_name = &from, .msg_namelen = sizeof from, .msg_iov = &(struct iovec){bytes, 2}, .msg_iovlen = 1};
    CHECK(recvmsg(ends[1], &message, 0) == 2 && message.msg_flags == MSG_TRUNC && !message.msg_namelen);
    FAILS(recv(ends[1], bytes, 64, MSG_DONTWAIT), EAGAIN);
    char *large = map(MIB / PAGE, ANON);
    CHECK(write(ends[1], large, 100000) == 100000 && read(ends[0], large, MIB) == 100000);
    FAILS(write(ends[1], large, MIB), EMSGSIZE);
    int value;
    CHECK(!getsockopt(ends[0], SOL_SOCKET, SO_TYPE, &value, &(socklen_t){4}) && value == SOCK_DGRAM);
    CHECK(!getsockopt(ends[0], SOL_SOCKET, SO_PROTOCOL, &value, &(socklen_t){4}) && !value);
}

static void a_server_answers_by_name(void) {
    for (int is_abstract = 0; is_abstract < 2; is_abstract++) {
        struct sockaddr_un its, ours, from;
        int server = named(SOCK_DGRAM, &its, "server", is_abstract), client = named(SOCK_DGRAM, &ours, "client", is_abstract);
        socklen_t len = sizeof from;
        FAILS(write(client, "?", 1), ENOTCONN);
        CHECK(sendto(client, "?", 1, 0, AT(its)) == 1 && recvfrom(server, bytes, 64, 0, (void *)&from, &len) == 1);
        CHECK(len > offsetof(struct sockaddr_un, sun_path) && !memcmp(&from, &ours, len));
        CHECK(sendto(server, "yes", 3, 0, (void *)&from, len) == 3 && read(client, bytes, 64) == 3);

        CHECK(!connect(client, AT(its)) && write(client, "?", 1) == 1 && read(server, bytes, 64) == 1);
        len = sizeof from;
        CHECK(!getpeername(client, (void *)&from, &len) && len > 3 && !memcmp(&from, &its, len));
        FAILS(sendto(socket(AF_UNIX, SOCK_DGRAM, 0), "?", 1, 0, AT(ours)), EPERM);
        FAILS(connect(socket(AF_UNIX, SOCK_STREAM, 0), AT(its)), is_abstract ? ECONNREFUSED : EPROTOTYPE);
        FAILS(listen(server, 1), EOPNOTSUPP);

        CHECK(!close(server));
        FAILS(write(client, "?", 1), ECONNREFUSED);
        FAILS(write(client, "?", 1), ENOTCONN);
        FAILS(sendto(client, "?", 1, 0, AT(its)), ECONNREFUSED);
        CHECK(is_abstract || (!unlink(its.sun_path) && !unlink(ours.sun_path)));
    }
}

static void a_sender_waits_and_nothing_is_lost(void) {
    int message[250] = {0}, watcher = epoll_create1(0), queued = 0;
    make_pair();
    while (send(ends[0], message, sizeof message, MSG_DONTWAIT) > 0) *message = ++queued;
    CHECK(errno == EAGAIN && queued && !events(ends[0], POLLOUT));
    struct epoll_event event = {.events = EPOLLOUT | EPOLLET};
    CHECK(!epoll_ctl(watcher, EPOLL_CTL_ADD, ends[0], &event) && !epoll_wait(watcher, &event, 1, 0));
    pid_t sender = CHILD(for (; *message < 3 * queued; ++*message) CHECK(write(ends[0], message, sizeof message) > 0));
    await_sleep(sender);
    for (int i = 0; i < 3 * queued; i++) CHECK(read(ends[1], message, sizeof message) == sizeof message && *message == i);
    EXITS(0, sender);
    CHECK(epoll_wait(watcher, &event, 1, 0) == 1);
}

static void closing_the_receiver_frees_a_waiting_sender(void) {
    make_pair();
    while (send(ends[0], bytes, 64, MSG_DONTWAIT) > 0) {}
    pid_t sender = CHILD(close(ends[1]); FAILS(write(ends[0], bytes, 64), ECONNREFUSED));
    await_sleep(sender);
    CHECK(!close(ends[1]));
    EXITS(0, sender);
}

static void shutdown_stops_each_direction(void) {
    make_pair();
    CHECK(write(ends[0], "x", 1) == 1 && !shutdown(ends[1], SHUT_RD));
    FAILS(send(ends[0], "x", 1, MSG_NOSIGNAL), EPIPE);
    CHECK(read(ends[1], bytes, 64) == 1 && !read(ends[1], bytes, 64));
    CHECK(write(ends[1], "x", 1) == 1 && !shutdown(ends[1], SHUT_WR));
    FAILS(send(ends[1], "x", 1, MSG_NOSIGNAL), EPIPE);
}

static void descriptors_travel_with_a_datagram(void) {
    int pipe_ends[2];
    union { struct cmsghdr head; char room[CMSG_SPACE(sizeof(int))]; } control = {
        {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct msghdr message = {.msg_control = &control, .msg_controllen = sizeof control};
    make_pair();
    CHECK(!pipe(pipe_ends));
    memcpy(CMSG_DATA(&control.head), &pipe_ends[1], sizeof(int));
    CHECK(!sendmsg(ends[0], &message, 0) && !sendmsg(ends[0], &message, 0) && !close(pipe_ends[1]));
    memset(&control, 0, sizeof control);
    CHECK(!recvmsg(ends[1], &message, 0) && !message.msg_flags && control.head.cmsg_type == SCM_RIGHTS);
    memcpy(&pipe_ends[1], CMSG_DATA(&control.head), sizeof(int));
    CHECK(write(pipe_ends[1], "x", 1) == 1 && !close(pipe_ends[1]) && read(pipe_ends[0], bytes, 64) == 1);
    /* The second copy is still in flight, and goes with its socket. */
    CHECK(!events(pipe_ends[0], POLLIN) && !close(ends[1]) && !read(pipe_ends[0], bytes, 64));
}

static struct mmsghdr messages[4];

static int receive_many(int fd, int flags, struct timespec *timeout) {
    static struct iovec parts[4];
    for (int i = 0; i < 4; i++) {
        parts[i] = (struct iovec){bytes + 4 * i, 4};
        messages[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = parts + i, .msg_iovlen = 1}};
    }
    return recvmmsg(fd, messages, 4, flags, timeout);
}

static void one_call_receives_several(void) {
    make_pair();
    FAILS(receive_many(ends[1], MSG_DONTWAIT, 0), EAGAIN);
    CHECK(write(ends[0], "ab", 2) == 2 && write(ends[0], "cdefg", 5) == 5 && receive_many(ends[1], MSG_WAITFORONE, 0) == 2);
    CHECK(messages[0].msg_len == 2 && messages[1].msg_len == 4 && messages[1].msg_hdr.msg_flags == MSG_TRUNC);
    CHECK(!memcmp(bytes, "ab\0\0cdef", 8));

    pid_t reader = CHILD(CHECK(receive_many(ends[1], 0, 0) == 4));
    for (int i = 0; i < 4; i++) {
        await_sleep(reader);
        CHECK(write(ends[0], "x", 1) == 1);
    }
    EXITS(0, reader);

    struct timespec none = {0, 0}, plenty = {1000, 0}, malformed = {0, -1};
    CHECK(write(ends[0], "x", 1) == 1 && write(ends[0], "y", 1) == 1);
    FAILS(receive_many(ends[1], 0, &malformed), EINVAL);
    CHECK(receive_many(ends[1], 0, &none) == 1 && *bytes == 'x');
    CHECK(receive_many(ends[1], MSG_DONTWAIT, &plenty) == 1 && *bytes == 'y' && plenty.tv_sec > 0 && plenty.tv_sec < 1000);
}

static void it_receives_from_udp_and_streams_too(void) {
    struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(!bind(fd, AT(name)) && !getsockname(fd, (void *)&name, &(socklen_t){sizeof name}));
    for (int i = 1; i <= 4; i++) CHECK(sendto(fd, "wxyz", i, 0, AT(name)) == i);
    CHECK(receive_many(fd, 0, 0) == 4 && messages[0].msg_len == 1 && messages[3].msg_len == 4);
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && write(ends[0], "123456", 6) == 6);
    CHECK(receive_many(ends[1], MSG_WAITFORONE, 0) == 2 && messages[1].msg_len == 2 && !memcmp(bytes, "123456", 6));
}

static const struct test_case cases[] = {
    CASE(messages_keep_their_bounds), CASE(a_server_answers_by_name), CASE(a_sender_waits_and_nothing_is_lost),
    CASE(closing_the_receiver_frees_a_waiting_sender), CASE(shutdown_stops_each_direction),
    CASE(descriptors_travel_with_a_datagram), CASE(one_call_receives_several), CASE(it_receives_from_udp_and_streams_too),
};

int main(int argc, char **argv) { return RUN(cases, argc, argv); }
