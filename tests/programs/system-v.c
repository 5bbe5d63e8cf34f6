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

static const struct test_case cases[] = {
    CASE(a_key_names_one_segment), CASE(a_segment_outlives_its_users),
    CASE(a_removed_segment_lasts_while_it_is_attached), CASE(segments_that_are_gone_take_no_room),
    CASE(a_segment_goes_where_it_is_told), CASE(a_segment_has_an_owner),
};

int main(int argc, char **argv) { return RUN(cases, argc, argv); }
