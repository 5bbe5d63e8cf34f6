/* System V shared memory and semaphores. */
#include "check.h"
#include <sys/sem.h>
#include <sys/shm.h>

#define NOBODY 65534
#define KEY (0x50470000 + getpid())

static struct shmid_ds segment_status(int id) {
    struct shmid_ds status;
    CHECK(!shmctl(id, IPC_STAT, &status));
    return status;
}

static char *attach(int id, void *address, int flags) {
    char *memory = shmat(id, address, flags);
    CHECK(memory != (char *)-1);
    return memory;
}

static void a_key_names_one_segment(void) {
    time_t start = time(0);
    FAILS(shmget(KEY, 1, 0600), ENOENT);
    FAILS(shmget(KEY, 0, IPC_CREAT | 0600), EINVAL);
    FAILS(shmget(KEY, -1, IPC_CREAT | 0600), EINVAL);
    int id = shmget(KEY, 5000, IPC_CREAT | 0640);
    CHECK(id >= 0 && shmget(KEY, 0, 0) == id && shmget(KEY, 5000, IPC_CREAT) == id);
    FAILS(shmget(KEY, 5001, 0), EINVAL);
    FAILS(shmget(KEY, 1, IPC_CREAT | IPC_EXCL), EEXIST);
    struct shmid_ds status = segment_status(id);
    CHECK(status.shm_perm.__key == KEY && status.shm_perm.mode == 0640 && status.shm_perm.cuid == geteuid());
    CHECK(status.shm_segsz == 5000 && status.shm_cpid == getpid() && !status.shm_lpid && !status.shm_nattch);
    CHECK(!status.shm_atime && !status.shm_dtime && status.shm_ctime >= start && status.shm_ctime <= time(0) + 1);
    FAILS(shmctl(id, IPC_STAT, 0), EFAULT);
    FAILS(shmctl(id, 99, &status), EINVAL);
    CHECK(!shmctl(id, IPC_RMID, 0));
    FAILS(shmget(KEY, 0, 0), ENOENT);
    FAILS(shmat(id, 0, 0), EINVAL);
}

static void a_segment_outlives_its_users(void) {
    int id = shmget(IPC_PRIVATE, PAGE + 1, 0600);
    pid_t writer = CHILD(attach(id, 0, 0)[2 * PAGE - 1] = 7);
    EXITS(0, writer);
    struct shmid_ds status = segment_status(id);
    CHECK(!status.shm_nattch && status.shm_lpid == writer && status.shm_atime);
    char *memory = attach(id, 0, SHM_RDONLY);
    CHECK(!memory[0] && memory[2 * PAGE - 1] == 7 && WRITING(memory) == SIGSEGV);
    FAILS(mprotect(memory, PAGE, RW), EACCES);
    CHECK(!shmdt(memory) && segment_status(id).shm_dtime);
    FAILS(shmdt(memory), EINVAL);
    /* Pagoda must free what is left when it powers off. */
    CHECK(is_pagoda() || !shmctl(id, IPC_RMID, 0));
}

static void a_removed_segment_lasts_while_it_is_attached(void) {
    int id = shmget(KEY, PAGE, IPC_CREAT | 0600);
    char *first = attach(id, 0, 0);
    CHECK(!shmctl(id, IPC_RMID, 0));
    FAILS(shmget(KEY, 0, 0), ENOENT);
    char *second = attach(id, 0, 0);
    pid_t child = CHILD(pause());
    struct shmid_ds status = segment_status(id);
    CHECK(status.shm_nattch == 4 && status.shm_perm.mode == (SHM_DEST | 0600) && !status.shm_perm.__key);
    *first = 1;
    CHECK(*(volatile char *)second == 1 && !shmdt(first) && !munmap(second, PAGE) && segment_status(id).shm_nattch == 2);
    end_child(child);
    FAILS(shmctl(id, IPC_STAT, &status), EINVAL);
}

static void segments_that_are_gone_take_no_room(void) {
    for (int i = 0; i < 4200; i++) {
        int id = shmget(IPC_PRIVATE, 1, 0600);
        char *memory = attach(id, 0, 0);
        CHECK(!shmctl(id, IPC_RMID, 0) && !munmap(memory, PAGE));
    }
}

static void a_segment_goes_where_it_is_told(void) {
    int id = shmget(IPC_PRIVATE, 4 * PAGE, 0600);
    char *place = (char *)((uintptr_t)(map(16, ANON) + 4 * PAGE) & -(4 * PAGE));
    unsigned char resident;
    CHECK(attach(id, 0, 0) && !shmctl(id, IPC_RMID, 0));
    FAILS(shmat(id, place, 0), EINVAL);
    FAILS(shmat(id, place + 1, SHM_REMAP), EINVAL);
    FAILS(shmat(id, 0, SHM_REMAP), EINVAL);
    FAILS(shmdt(place), EINVAL);
    CHECK(attach(id, place + 1, SHM_REMAP | SHM_RND) == place);
    FAILS(shmdt(place + PAGE), EINVAL);
    /* Detaching takes every piece, and nothing that has been mapped between them. */
    CHECK(!munmap(place, PAGE) && mmap(place + 2 * PAGE, PAGE, RW, ANON | MAP_FIXED, -1, 0) != MAP_FAILED && !shmdt(place));
    for (int page = 0; page < 5; page++) CHECK(!mincore(place + page * PAGE, PAGE, &resident) == (page == 2 || page == 4));
}

static void a_segment_has_an_owner(void) {
    NEEDS(!geteuid());
    int key = KEY, id = shmget(key, PAGE, IPC_CREAT | 0604);
    struct shmid_ds status = segment_status(id);
    EXITS(0, CHILD(
        CHECK(!setgid(NOBODY) && !setuid(NOBODY) && shmget(key, 0, 0400) == id && attach(id, 0, SHM_RDONLY));
        FAILS(shmget(key, 0, 0600), EACCES);
        FAILS(shmat(id, 0, 0), EACCES);
        FAILS(shmat(id, 0, SHM_RDONLY | SHM_EXEC), EACCES);
        FAILS(shmctl(id, IPC_SET, &status), EPERM);
        FAILS(shmctl(id, IPC_RMID, 0), EPERM)));
    status.shm_perm.uid = NOBODY;
    CHECK(!shmctl(id, IPC_SET, &status));
    EXITS(0, CHILD(CHECK(!setuid(NOBODY) && attach(id, 0, 0) && !shmctl(id, IPC_RMID, 0))));
}

#define OPERATE(id, ...) semop(id, (struct sembuf[]){__VA_ARGS__}, COUNT(((struct sembuf[]){__VA_ARGS__})))

static void await_sleepers(int id, int index, int command, int count) {
    while (semctl(id, index, command) != count) nap(1);
}

static void semaphores_can_be_set_and_read(void) {
    unsigned short values[3] = {1, 2, 32767};
    struct semid_ds status;
    time_t start = time(0);
    FAILS(semget(KEY, 0, IPC_CREAT | 0600), EINVAL);
    FAILS(semget(KEY, -1, IPC_CREAT | 0600), EINVAL);
    int id = semget(KEY, 3, IPC_CREAT | 0600);
    FAILS(semget(KEY, 4, 0), EINVAL);
    CHECK(semget(KEY, 0, 0) == id && !semctl(id, 0, IPC_STAT, &status) && status.sem_nsems == 3);
    CHECK(status.sem_perm.mode == 0600 && !status.sem_otime && status.sem_ctime >= start && status.sem_ctime <= time(0) + 1);
    CHECK(!semctl(id, 2, GETVAL) && !semctl(id, 0, SETALL, values) && !semctl(id, 1, SETVAL, 5));
    CHECK(!semctl(id, 0, GETALL, values) && values[0] == 1 && values[1] == 5 && values[2] == 32767);
    FAILS(semctl(id, 0, SETVAL, 32768), ERANGE);
    FAILS(semctl(id, 0, SETVAL, -1), ERANGE);
    FAILS(semctl(id, 3, SETVAL, 0), EINVAL);
    FAILS(semctl(id, -1, GETVAL), EINVAL);
    FAILS(semctl(id, 0, GETALL, NULL), EFAULT);
    CHECK(!OPERATE(id, {0, -1, 0}) && semctl(id, 0, GETPID) == getpid());
    CHECK(!semctl(id, 0, IPC_STAT, &status) && status.sem_otime >= start);
    if (!geteuid()) EXITS(0, CHILD(CHECK(!setuid(NOBODY)); FAILS(OPERATE(id, {0, 1, 0}), EACCES); FAILS(semctl(id, 0, IPC_RMID), EPERM)));
    /* Pagoda must free what is left when it powers off. */
    CHECK(is_pagoda() || !semctl(id, 0, IPC_RMID));
}

static void operations_happen_together_or_not_at_all(void) {
    static struct sembuf many[501];
    int id = semget(IPC_PRIVATE, 2, 0600);
    FAILS(OPERATE(id, {0, 1, SEM_UNDO}, {1, -1, IPC_NOWAIT}), EAGAIN);
    FAILS(OPERATE(id, {0, 1, 0}, {0, 0, IPC_NOWAIT}), EAGAIN);
    FAILS(OPERATE(id, {0, 32767, 0}, {0, 1, 0}), ERANGE);
    FAILS(OPERATE(id, {0, 1, 0}, {2, 1, 0}), EFBIG);
    FAILS(semop(id, many, 501), E2BIG);
    FAILS(semop(id, many, 0), EINVAL);
    long long start = now(CLOCK_MONOTONIC);
    FAILS(semtimedop(id, &(struct sembuf){0, -1, 0}, 1, &(struct timespec){0, 5 * MS}), EAGAIN);
    CHECK(now(CLOCK_MONOTONIC) - start >= 5 * MS && !semctl(id, 0, GETVAL) && !semop(id, many, 500));
#ifdef SYS_semtimedop_time64
    FAILS(syscall(SYS_semtimedop_time64, id, &(struct sembuf){0, -1, 0}, 1, (int64_t[]){0, 1000 * MS}), EINVAL);
    FAILS(syscall(SYS_semtimedop_time64, id, &(struct sembuf){0, -1, 0}, 1, (int64_t[]){0, MS}), EAGAIN);
#endif
    pid_t taker = CHILD(CHECK(!OPERATE(id, {0, -1, 0}, {1, -2, 0})));
    await_sleepers(id, 0, GETNCNT, 1);
    CHECK(!OPERATE(id, {0, 1, 0}, {1, 1, 0}) && semctl(id, 0, GETVAL) == 1 && semctl(id, 1, GETNCNT) == 1);
    CHECK(!OPERATE(id, {1, 1, 0}) && !semctl(id, 0, GETVAL) && semctl(id, 1, GETPID) == taker);
    EXITS(0, taker);
    CHECK(!semctl(id, 0, IPC_RMID));
}

static void a_sleeper_sees_a_passing_zero(void) {
    int id = semget(IPC_PRIVATE, 1, 0600);
    CHECK(!semctl(id, 0, SETVAL, 1));
    pid_t sleeper = CHILD(CHECK(!OPERATE(id, {0, 0, 0})));
    await_sleepers(id, 0, GETZCNT, 1);
    CHECK(!OPERATE(id, {0, -1, 0}) && !OPERATE(id, {0, 1, 0}));
    EXITS(0, sleeper);
    CHECK(!semctl(id, 0, IPC_RMID));
}

static void signals_and_removal_end_a_wait(void) {
    int id = semget(IPC_PRIVATE, 1, 0600);
    catch_signal(SIGUSR1, do_nothing, SA_RESTART);
    pid_t pest = pester(SIGUSR1);
    FAILS(OPERATE(id, {0, -1, 0}), EINTR);
    end_child(pest);
    pid_t sleeper = CHILD(FAILS(OPERATE(id, {0, -1, 0}), EIDRM));
    await_sleepers(id, 0, GETNCNT, 1);
    CHECK(!semctl(id, 0, IPC_RMID));
    EXITS(0, sleeper);
    FAILS(OPERATE(id, {0, 1, 0}), EINVAL);
}

static void the_end_of_a_process_undoes_its_operations(void) {
    int id = semget(IPC_PRIVATE, 3, 0600);
    CHECK(!semctl(id, 0, SETVAL, 1));
    pid_t holder = CHILD(CHECK(!OPERATE(id, {0, -1, SEM_UNDO}, {1, 3, SEM_UNDO}, {2, 3, SEM_UNDO})); pause());
    CHECK(!OPERATE(id, {0, 0, 0}) && !OPERATE(id, {1, -2, 0}) && !semctl(id, 2, SETVAL, 9));
    pid_t next = CHILD(CHECK(!OPERATE(id, {0, -1, 0})));
    await_sleepers(id, 0, GETNCNT, 1);
    end_child(holder);
    EXITS(0, next);
    CHECK(!semctl(id, 0, GETVAL) && !semctl(id, 1, GETVAL) && semctl(id, 2, GETVAL) == 9 && !semctl(id, 0, IPC_RMID));
}

static void semaphores_cannot_fill_memory(void) {
    NEEDS(is_pagoda());
    static int ids[32000];
    int count = 0;
    while ((ids[count] = semget(IPC_PRIVATE, 4000, 0600)) >= 0) count++;
    CHECK(errno == ENOSPC && count > 0);
    while (count) CHECK(!semctl(ids[--count], 0, IPC_RMID));
}

static struct sembuf long_wait[500];

static void *wait_for_removal(void *id) {
    FAILS(semop((long)id, long_wait, COUNT(long_wait)), EIDRM);
    return 0;
}

/* A change may replay every sleeper's operations once for each sleeper, under the set's lock. */
static void a_set_refuses_sleepers_that_would_take_too_long_to_serve(void) {
    NEEDS(is_pagoda());
    enum { MOST = 183 }; /* 500 operations times its square is just under 2 to the 24th. */
    pthread_t sleepers[MOST];
    pthread_attr_t small;
    long id = semget(IPC_PRIVATE, 1, 0600);
    for (size_t i = 0; i < COUNT(long_wait); i++) long_wait[i].sem_op = -1;
    CHECK(!pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, 128 << 10));
    for (int i = 0; i < MOST; i++) CHECK(!pthread_create(sleepers + i, &small, wait_for_removal, (void *)id));
    await_sleepers(id, 0, GETNCNT, MOST);
    FAILS(semop(id, long_wait, COUNT(long_wait)), ENOMEM);
    CHECK(!semctl(id, 0, IPC_RMID));
    for (int i = 0; i < MOST; i++) join(sleepers[i]);
}

static const struct test_case cases[] = {
    CASE(a_key_names_one_segment), CASE(a_segment_outlives_its_users),
    CASE(a_removed_segment_lasts_while_it_is_attached), CASE(segments_that_are_gone_take_no_room),
    CASE(a_segment_goes_where_it_is_told), CASE(a_segment_has_an_owner),
    CASE(semaphores_can_be_set_and_read), CASE(operations_happen_together_or_not_at_all),
    CASE(a_sleeper_sees_a_passing_zero), CASE(signals_and_removal_end_a_wait),
    CASE(the_end_of_a_process_undoes_its_operations), CASE(semaphores_cannot_fill_memory),
    CASE(a_set_refuses_sleepers_that_would_take_too_long_to_serve),
};

int main(int argc, char **argv) { return RUN(cases, argc, argv); }
