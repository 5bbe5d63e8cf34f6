/* userfaultfd, in its missing and write-protect modes. musl has no header for it. */
#include "check.h"
#include <poll.h>

#define REQUEST(direction, number, words) ((direction) << 30 | (words) * 8 << 16 | 0xaa00U | (number))
#define API REQUEST(3U, 0x3f, 3)
#define REGISTER REQUEST(3U, 0, 4)
#define UNREGISTER REQUEST(2U, 1, 2)
#define WAKE REQUEST(2U, 2, 2)
#define COPY REQUEST(3U, 3, 5)
#define ZEROPAGE REQUEST(3U, 4, 4)
#define WRITEPROTECT REQUEST(3U, 6, 3)
enum { MISSING = 1, PROTECT = 2, USER_MODE_ONLY = 1, DONT_WAKE = 1, WAS_WRITE = 1, WAS_PROTECTED = 2 };
enum { FEATURE_SIGBUS = 1 << 7, FEATURE_THREAD_ID = 1 << 8, FEATURE_EXACT_ADDRESS = 1 << 11 };

struct message { uint64_t event, flags, address, thread; };
static int faults;
static uint64_t words[5];
static char *memory, *source;

#define AT(page) (uintptr_t)(memory + (page) * PAGE)
#define CONTROL(request, ...) \
    (memcpy(words, (uint64_t[5]){__VA_ARGS__}, sizeof words), syscall(SYS_ioctl, faults, request, words))

static void watch(int flags, int features, int modes) {
    faults = syscall(SYS_userfaultfd, flags);
    CHECK(faults >= 0 && !CONTROL(API, 0xaa, features));
    /* Linux has write protection on only some architectures. */
    NEEDS(!(modes & PROTECT) || words[1] & 1);
    memory = map(8, ANON), source = memset(map(2, ANON), 'x', 2 * PAGE);
    CHECK(!CONTROL(REGISTER, AT(0), 8 * PAGE, modes) && words[3] & 1 << 3);
}

static struct message next_fault(void) {
    struct message it;
    CHECK(poll(&(struct pollfd){faults, POLLIN, 0}, 1, -1) == 1);
    CHECK(read(faults, &it, sizeof it) == sizeof it && (uint8_t)it.event == 0x12);
    return it;
}

static atomic_long thread_id;
static void *load(void *address) {
    thread_id = syscall(SYS_gettid);
    return (void *)(long)*(volatile char *)address;
}

static void *store(void *address) { return *(volatile char *)address = 's', address; }

static void a_thread_waits_for_its_missing_page(void) {
    watch(O_NONBLOCK, FEATURE_THREAD_ID | FEATURE_EXACT_ADDRESS, MISSING);
    FAILS(read(faults, &(struct message){0}, sizeof(struct message)), EAGAIN);
    pthread_t thread = start_thread(load, memory + PAGE + 5);
    struct message it = next_fault();
    CHECK(it.address == AT(1) + 5 && it.flags == 0 && (uint32_t)it.thread == (uint32_t)thread_id);
    CHECK(!CONTROL(COPY, AT(1), (uintptr_t)source, 2 * PAGE) && words[4] == 2 * PAGE);
    CHECK(join(thread) == (void *)'x' && memory[2 * PAGE] == 'x');

    thread = start_thread(store, memory + 9);
    CHECK(next_fault().flags == WAS_WRITE && !CONTROL(ZEROPAGE, AT(0), PAGE, DONT_WAKE) && !CONTROL(WAKE, AT(0), PAGE));
    join(thread);
    CHECK(memory[8] == 0 && memory[9] == 's');
}

static void bad_requests_are_refused(void) {
    faults = syscall(SYS_userfaultfd, 0);
    FAILS(CONTROL(WAKE, 1 << 20, PAGE), EINVAL);
    FAILS(CONTROL(API, 0xaa, 1ULL << 40), EINVAL);
    FAILS(syscall(SYS_userfaultfd, 2), EINVAL);
    watch(0, 0, MISSING);
    FAILS(CONTROL(REGISTER, AT(0) + 1, PAGE, MISSING), EINVAL);
    FAILS(CONTROL(REGISTER, AT(0), PAGE, 0), EINVAL);
    FAILS(CONTROL(COPY, (uintptr_t)source, (uintptr_t)source + PAGE, PAGE), ENOENT);
    CHECK(!mprotect(source + PAGE, PAGE, PROT_NONE));
    FAILS(CONTROL(COPY, AT(0), (uintptr_t)source + PAGE, PAGE), EFAULT);
    CHECK(!CONTROL(ZEROPAGE, AT(1), PAGE));
    FAILS(CONTROL(ZEROPAGE, AT(1), PAGE), EEXIST);
    CHECK((int64_t)words[3] == -EEXIST);
    FAILS(CONTROL(ZEROPAGE, AT(0), 2 * PAGE), EAGAIN);
    CHECK(words[3] == PAGE);
    faults = syscall(SYS_userfaultfd, 0);
    CHECK(!CONTROL(API, 0xaa));
    FAILS(CONTROL(REGISTER, AT(0), PAGE, MISSING), EBUSY);
}

static void a_write_waits_until_its_page_is_unprotected(void) {
    watch(O_NONBLOCK, 0, MISSING | PROTECT);
    CHECK(!CONTROL(COPY, AT(0), (uintptr_t)source, PAGE) && !CONTROL(WRITEPROTECT, AT(0), PAGE, 1));
    CHECK(!CONTROL(COPY, AT(1), (uintptr_t)source, PAGE, PROTECT));
    CHECK(!mprotect(memory, 2 * PAGE, PROT_READ) && !mprotect(memory, 2 * PAGE, RW));
    EXITS(0, CHILD(memory[0] = memory[5 * PAGE] = 1));
    for (int page = 0; page < 2; page++) {
        pthread_t thread = start_thread(store, memory + page * PAGE);
        struct message it = next_fault();
        CHECK(it.address == AT(page) && it.flags == (WAS_WRITE | WAS_PROTECTED) && memory[page * PAGE] == 'x');
        CHECK(!CONTROL(WRITEPROTECT, AT(page), PAGE, 0) && join(thread) && memory[page * PAGE] == 's');
    }
}

static void closing_or_unregistering_lets_a_thread_go_on(void) {
    watch(O_NONBLOCK, 0, MISSING);
    pthread_t thread = start_thread(load, memory);
    next_fault();
    CHECK(!CONTROL(UNREGISTER, AT(0), PAGE) && !join(thread));
    thread = start_thread(load, memory + PAGE);
    next_fault();
    CHECK(!close(faults) && !join(thread) && !memory[2 * PAGE]);
}

static void a_discarded_page_is_missing_again(void) {
    watch(0, FEATURE_SIGBUS, MISSING);
    CHECK(READING(memory) == SIGBUS && !CONTROL(ZEROPAGE, AT(0), PAGE) && WRITING(memory) == 0);
    CHECK(!madvise(memory, PAGE, MADV_DONTNEED) && READING(memory) == SIGBUS && fault.si_addr == memory);
}

static int ends[2];
static void *send_page(void *address) { return (void *)write(ends[1], address, 1); }

static void a_call_waits_for_the_handler_too(void) {
    NEEDS(!geteuid());
    watch(O_NONBLOCK, 0, MISSING);
    char byte;
    CHECK(!pipe(ends));
    pthread_t thread = start_thread(send_page, memory);
    next_fault();
    /* Linux holds the pipe's lock meanwhile. */
    if (is_pagoda()) CHECK(write(ends[1], "p", 1) == 1 && read(ends[0], &byte, 1) == 1 && byte == 'p');
    CHECK(!CONTROL(COPY, AT(0), (uintptr_t)source, PAGE) && join(thread) == (void *)1);
    CHECK(read(ends[0], &byte, 1) == 1 && byte == 'x');
}

static void *receive(void *address) { return (void *)read(ends[0], address, 4 * PAGE); }

static void a_read_asks_only_for_the_pages_that_it_fills(void) {
    NEEDS(!geteuid());
    watch(O_NONBLOCK, 0, MISSING);
    CHECK(!pipe(ends) && write(ends[1], source, PAGE + 1) == PAGE + 1 && !close(ends[1]));
    pthread_t thread = start_thread(receive, memory);
    for (int page = 0; page < 2; page++) CHECK(next_fault().address == AT(page) && !CONTROL(ZEROPAGE, AT(page), PAGE));
    CHECK(join(thread) == (void *)(PAGE + 1) && memory[PAGE] == 'x' && !receive(memory + 4 * PAGE));
}

static void *populate(void *address) { return (void *)(long)madvise(address, PAGE, 23 /* MADV_POPULATE_WRITE */); }

static void populating_goes_on_until_the_page_is_there(void) {
    NEEDS(!geteuid());
    watch(O_NONBLOCK, 0, MISSING);
    pthread_t thread = start_thread(populate, memory);
    CHECK(next_fault().address == AT(0) && !CONTROL(WAKE, AT(0), PAGE));
    CHECK(next_fault().address == AT(0) && !CONTROL(ZEROPAGE, AT(0), PAGE) && !join(thread));
}

static void the_last_thread_does_not_wait_for_a_handler_as_it_ends(void) {
    EXITS(0, CHILD(watch(0, 0, MISSING); syscall(SYS_set_robust_list, memory, 3 * sizeof(long)); syscall(SYS_exit, 0)));
}

static void other_users_cannot_make_the_kernel_wait(void) {
    NEEDS(!setuid(65534));
    FAILS(syscall(SYS_userfaultfd, 0), EPERM);
    watch(USER_MODE_ONLY, 0, MISSING);
    CHECK(!pipe(ends));
    FAILS(write(ends[1], memory, 1), EFAULT);
}

static void a_thread_that_waits_can_be_killed(void) {
    CHECK(!pipe(ends));
    pid_t child = CHILD(watch(O_NONBLOCK, 0, MISSING); start_thread(load, memory); next_fault();
                        CHECK(write(ends[1], "", 1) == 1); load(memory + PAGE));
    CHECK(!close(ends[1]) && read(ends[0], &(char){0}, 1) == 1);
    end_child(child);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        CASE(a_thread_waits_for_its_missing_page), CASE(bad_requests_are_refused),
        CASE(a_write_waits_until_its_page_is_unprotected), CASE(closing_or_unregistering_lets_a_thread_go_on),
        CASE(a_discarded_page_is_missing_again), CASE(a_call_waits_for_the_handler_too),
        CASE(a_read_asks_only_for_the_pages_that_it_fills), CASE(populating_goes_on_until_the_page_is_there),
        CASE(the_last_thread_does_not_wait_for_a_handler_as_it_ends),
        CASE(other_users_cannot_make_the_kernel_wait), CASE(a_thread_that_waits_can_be_killed),
    };
    return RUN(cases, argc, argv);
}
