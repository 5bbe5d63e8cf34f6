/* mmap, munmap, mprotect, mremap, madvise, mlock and brk. */
#include "check.h"

#define SHARED (MAP_SHARED | MAP_ANONYMOUS)
#define MOVE_TO (MREMAP_MAYMOVE | MREMAP_FIXED)
/* With MREMAP_DONTUNMAP, which older headers lack. */
#define KEEP_OLD (MREMAP_MAYMOVE | 4)

static char *stamp(char *memory, long pages) {
    for (long page = 0; page < pages; page++) *(volatile long *)(memory + page * PAGE) = page + 1;
    return memory;
}

static long stamp_of(char *memory, long page) { return *(volatile long *)(memory + page * PAGE); }

static int is_stamped(char *memory, long pages) {
    while (pages--) if (stamp_of(memory, pages) != pages + 1) return 0;
    return 1;
}

static int stamped_file(long pages) {
    char path[] = "/tmp/memory-XXXXXX";
    int file = mkstemp(path);
    CHECK(file >= 0 && !unlink(path));
    CHECK(write(file, stamp(map(pages, ANON), pages), pages * PAGE) == pages * PAGE);
    return file;
}

static void unmapping_splits_and_spans_holes(void) {
    char *memory = stamp(map(5, ANON), 5);
    CHECK(!munmap(memory + PAGE, 1) && !munmap(memory + 3 * PAGE, PAGE));
    for (long page = 0; page < 5; page++) CHECK(READING(memory + page * PAGE) == (page % 2 ? SIGSEGV : 0));
    CHECK(stamp_of(memory, 2) == 3 && stamp_of(memory, 4) == 5);
    CHECK(!munmap(memory, 5 * PAGE) && !munmap(memory, 5 * PAGE) && READING(memory + 4 * PAGE) == SIGSEGV);
}

static void fixed_replaces_and_a_hint_does_not(void) {
    char *memory = stamp(map(3, ANON), 3);
    CHECK(mmap(memory + PAGE, PAGE, RW, ANON, -1, 0) != memory + PAGE && is_stamped(memory, 3));
    CHECK(mmap(memory + PAGE, PAGE, RW, ANON | MAP_FIXED, -1, 0) == memory + PAGE);
    CHECK(stamp_of(memory, 0) == 1 && stamp_of(memory, 1) == 0 && stamp_of(memory, 2) == 3);
    CHECK(!munmap(memory, 3 * PAGE) && mmap(memory, PAGE, RW, ANON | MAP_FIXED_NOREPLACE, -1, 0) == memory);
}

static void a_huge_sparse_mapping_costs_little(void) {
    long len = 1L << (sizeof len == 8 ? 40 : 29);
    char *memory = mmap(0, len, RW, ANON | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);
    for (long at = 0; at < len; at += len / 16) memory[at] = 1;
    EXITS(0, CHILD(CHECK(memory[len / 2] == 1 && memory[len - 1] == 0)));
    CHECK(!mprotect(memory, len, PROT_READ) && !madvise(memory, len, MADV_DONTNEED) && !memory[len / 2]);
    CHECK(!munmap(memory, len));
}

static void thousands_of_mappings_keep_their_rights(void) {
    long pages = 4000;
    char *memory = stamp(map(pages, ANON), pages);
    for (long page = 1; page < pages; page += 2) CHECK(!mprotect(memory + page * PAGE, PAGE, PROT_READ));
    EXITS(0, CHILD(CHECK(is_stamped(memory, pages) && WRITING(memory + 1001 * PAGE) && !WRITING(memory))));
    CHECK(!mprotect(memory, pages * PAGE, RW) && is_stamped(stamp(memory, pages), pages));
}

static void rights_come_and_go_and_keep_the_data(void) {
    char *memory = stamp(map(3, ANON), 3), *middle = memory + PAGE;
    CHECK(!mprotect(middle, PAGE, PROT_NONE) && READING(middle) == SIGSEGV && fault.si_code == SEGV_ACCERR);
    EXITS(0, CHILD(CHECK(READING(middle) && !mprotect(middle, PAGE, RW) && is_stamped(memory, 3)); *middle = 9));
    CHECK(!mprotect(middle, 1, PROT_READ) && !READING(middle) && WRITING(middle) == SIGSEGV);
    CHECK(!WRITING(middle - 1) && !WRITING(middle + PAGE + 8) && is_stamped(memory, 3));
}

static void granting_write_does_not_skip_the_copy(void) {
    char *memory = stamp(map(1, ANON), 1), *zeros = map(2, ANON);
    char *file = mmap(0, PAGE, PROT_READ, MAP_PRIVATE, stamped_file(1), 0);
    CHECK(!mprotect(memory, PAGE, PROT_READ) && is_stamped(file, 1));
    EXITS(0, CHILD(CHECK(!mprotect(memory, PAGE, RW) && !mprotect(file, PAGE, RW)); *memory = *file = 9));
    CHECK(is_stamped(memory, 1) && is_stamped(file, 1));
    CHECK(!stamp_of(zeros, 0) && !stamp_of(zeros, 1) && !mprotect(zeros, 2 * PAGE, PROT_READ));
    CHECK(!mprotect(zeros, 2 * PAGE, RW) && !WRITING(zeros) && !stamp_of(zeros, 1));
}

static void a_read_only_file_cannot_be_written_through(void) {
    char path[] = "/tmp/memory-XXXXXX";
    CHECK(!ftruncate(mkstemp(path), PAGE));
    int reader = open(path, O_RDONLY), writer = open(path, O_WRONLY);
    CHECK(!unlink(path));
    FAILS(mmap(0, PAGE, RW, MAP_SHARED, reader, 0), EACCES);
    FAILS(mmap(0, PAGE, PROT_READ, MAP_PRIVATE, writer, 0), EACCES);
    char *memory = mmap(0, PAGE, PROT_READ, MAP_SHARED, reader, 0);
    FAILS(mprotect(memory, PAGE, RW), EACCES);
    FAILS(mprotect(mremap(memory, 0, PAGE, MREMAP_MAYMOVE), PAGE, RW), EACCES);
    FAILS(madvise(memory, PAGE, MADV_REMOVE), EACCES);
}

static void remapping_shrinks_and_grows_in_place(void) {
    char *memory = stamp(map(4, ANON), 4);
    CHECK(mremap(memory, 4 * PAGE, 2 * PAGE, 0) == memory && READING(memory + 2 * PAGE) == SIGSEGV);
    CHECK(mremap(memory, 2 * PAGE, 4 * PAGE, 0) == memory && is_stamped(memory, 2) && !stamp_of(memory, 3));
}

static void remapping_moves_the_data(void) {
    long pages = 1300;
    char *memory = stamp(map(pages + 1, ANON), pages + 1);
    char *moved = mremap(memory, pages * PAGE, 2 * pages * PAGE, MREMAP_MAYMOVE);
    CHECK(moved != MAP_FAILED && moved != memory && is_stamped(moved, pages) && !stamp_of(moved, pages));
    CHECK(READING(memory) == SIGSEGV && stamp_of(memory, pages) == pages + 1);
    char *target = stamp(map(pages + 3, ANON), pages + 3);
    CHECK(mremap(moved, pages * PAGE, pages * PAGE, MOVE_TO, target + 3 * PAGE) == target + 3 * PAGE);
    CHECK(is_stamped(target, 3) && is_stamped(target + 3 * PAGE, pages));
}

static void remapping_keeps_what_is_shared_and_what_is_not(void) {
    char *private = stamp(map(600, ANON), 600), *shared = map(1, SHARED), *target = map(601, ANON);
    EXITS(0, CHILD(
        CHECK(mremap(private, 600 * PAGE, 600 * PAGE, MOVE_TO, target) == target && is_stamped(target, 600));
        memset(target, 9, 600 * PAGE);
        stamp(mremap(shared, PAGE, PAGE, MOVE_TO, target + 600 * PAGE), 1)));
    CHECK(is_stamped(private, 600) && is_stamped(shared, 1) && !stamp_of(target, 0));
    char *file = mmap(0, PAGE, PROT_READ, MAP_PRIVATE, stamped_file(3), PAGE);
    CHECK(stamp_of(mremap(file, PAGE, 2 * PAGE, MREMAP_MAYMOVE), 1) == 3);
}

/* Not through the C library, which may drop the last argument. */
static char *remap(void *from, long old_pages, long new_pages, int flags, void *to) {
    return (char *)syscall(SYS_mremap, from, old_pages * PAGE, new_pages * PAGE, flags, to);
}

static void remapping_can_leave_the_old_range_mapped(void) {
    char *memory = stamp(map(600, ANON), 600), *moved = remap(memory, 600, 600, KEEP_OLD, 0);
    CHECK(moved != MAP_FAILED && is_stamped(moved, 600) && !stamp_of(memory, 0) && !stamp_of(memory, 599));
    EXITS(0, CHILD(CHECK(remap(moved, 600, 600, KEEP_OLD | MREMAP_FIXED, memory) == memory);
                   CHECK(is_stamped(memory, 600) && !stamp_of(moved, 1) && !WRITING(moved))));
    CHECK(is_stamped(moved, 600) && !stamp_of(memory, 1));
    char *shared = stamp(map(2, SHARED), 2), *locked = stamp(map(1, ANON | MAP_LOCKED), 1);
    CHECK(is_stamped(remap(shared, 2, 2, KEEP_OLD, 0), 2) && is_stamped(shared, 2));
    FAILS(madvise(remap(locked, 1, 1, KEEP_OLD, 0), PAGE, MADV_DONTNEED), EINVAL);
    CHECK(!madvise(locked, PAGE, MADV_DONTNEED));
    FAILS(remap(moved, 1, 2, KEEP_OLD, 0), EINVAL);
    FAILS(remap(moved, 1, 1, KEEP_OLD & ~MREMAP_MAYMOVE, 0), EINVAL);
    FAILS(remap(moved, 2, 2, KEEP_OLD | MREMAP_FIXED, moved + PAGE), EINVAL);
}

static void remapping_nothing_duplicates_a_shared_mapping(void) {
    char *shared = stamp(map(3, SHARED), 3), *private = map(2, ANON);
    char *copy = remap(shared + PAGE, 0, 2, MREMAP_MAYMOVE, 0);
    CHECK(copy != MAP_FAILED && stamp_of(copy, 1) == 3 && stamp_of(shared, 1) == 2);
    CHECK(is_stamped(stamp(copy, 2), 2) && is_stamped(shared + PAGE, 2));
    FAILS(remap(private, 0, 1, MREMAP_MAYMOVE, 0), EINVAL);
    FAILS(remap(shared, 0, 1, 0, 0), ENOMEM);
    CHECK(remap(shared + PAGE, 0, 2, MOVE_TO, private) == private && is_stamped(private, 2));
    CHECK(!munmap(shared, 3 * PAGE) && is_stamped(copy, 2));
    FAILS(remap(shared, 0, 1, MREMAP_MAYMOVE, 0), EFAULT);
}

static void removing_punches_a_hole_that_spares_private_copies(void) {
    int file = stamped_file(4);
    char *shared = mmap(0, 4 * PAGE, RW, MAP_SHARED, file, 0), *private = mmap(0, 4 * PAGE, RW, MAP_PRIVATE, file, 0);
    CHECK(is_stamped(shared, 4) && is_stamped(private, 4));
    private[2 * PAGE] = 9;
    EXITS(0, CHILD(CHECK(!madvise(shared + PAGE, 2 * PAGE, MADV_REMOVE))));
    CHECK(stamp_of(shared, 0) == 1 && !stamp_of(shared, 1) && !stamp_of(shared, 2) && stamp_of(shared, 3) == 4);
    CHECK(!stamp_of(private, 1) && stamp_of(private, 2) == 9 && lseek(file, 0, SEEK_END) == 4 * PAGE);
    FAILS(madvise(private, PAGE, MADV_REMOVE), EACCES);
    FAILS(madvise(map(1, ANON), PAGE, MADV_REMOVE), EINVAL);
    FAILS(madvise(map(1, SHARED | MAP_LOCKED), PAGE, MADV_REMOVE), EINVAL);
    char *memory = stamp(map(2, SHARED), 2);
    CHECK(!munmap(memory + PAGE, PAGE));
    FAILS(madvise(memory, 2 * PAGE, MADV_REMOVE), ENOMEM);
    CHECK(!stamp_of(memory, 0));
}

static void discarding_forgets_only_private_changes(void) {
    char *private = stamp(map(3, ANON), 3), *shared = stamp(map(1, SHARED), 1);
    char *file = mmap(0, PAGE, RW, MAP_PRIVATE, stamped_file(1), 0);
    *file = 9;
    CHECK(!madvise(private + PAGE, 1, MADV_DONTNEED) && !madvise(shared, PAGE, MADV_DONTNEED));
    CHECK(!madvise(file, PAGE, MADV_DONTNEED) && is_stamped(file, 1) && is_stamped(shared, 1));
    CHECK(stamp_of(private, 0) == 1 && stamp_of(private, 1) == 0 && stamp_of(private, 2) == 3);
}

static void hints_keep_the_data(void) {
    char *memory = stamp(map(2, ANON), 2);
    int hints[] = {MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED};
    for (size_t i = 0; i < COUNT(hints); i++) CHECK(!madvise(memory, 2 * PAGE, hints[i]) && is_stamped(memory, 2));
    CHECK(!madvise(memory, 2 * PAGE, MADV_FREE) && stamp_of(memory, 0) <= 1 && is_stamped(stamp(memory, 2), 2));
}

static char *set_break(char *end) { return (char *)syscall(SYS_brk, end); }

static void the_break_grows_and_shrinks(void) {
    char *start = (char *)(((uintptr_t)set_break(0) + PAGE - 1) & -PAGE), *end = start + 700 * PAGE + 5;
    CHECK(set_break(end) == end && set_break(0) == end && is_stamped(stamp(start, 700), 700));
    EXITS(0, CHILD(CHECK(set_break(start) == start && READING(start) == SIGSEGV)));
    CHECK(is_stamped(start, 700) && set_break(start + PAGE) == start + PAGE && READING(start + PAGE) == SIGSEGV);
    CHECK(set_break(end) == end && is_stamped(start, 1) && !stamp_of(start, 1) && !stamp_of(start, 699));
    CHECK(set_break((char *)PAGE) == end && set_break((char *)-1) == end);
    CHECK(mmap(start + 800 * PAGE, PAGE, RW, ANON | MAP_FIXED_NOREPLACE, -1, 0) == start + 800 * PAGE);
    CHECK(set_break(start + 900 * PAGE) == end);
}

static long descend(long depth) {
    volatile char frame[PAGE];
    frame[0] = 1;
    return depth ? descend(depth - 1) + frame[0] : 0;
}

static void the_stack_grows_to_a_limit(void) {
    CHECK(descend(1000) == 1000);
    EXITS(0, CHILD(CHECK(descend(1500) == 1500)));
    KILLED(SIGSEGV, CHILD(descend(LONG_MAX)));
}

static void a_file_ends_in_zeros_and_then_sigbus(void) {
    int file = stamped_file(2);
    char *memory = mmap(0, 3 * PAGE, RW, MAP_SHARED, file, 0);
    CHECK(READING(memory + 2 * PAGE) == SIGBUS && fault.si_addr == memory + 2 * PAGE);
    memory[100] = 1;
    CHECK(is_stamped(memory, 2) && !ftruncate(file, 50) && !memory[100] && READING(memory + PAGE) == SIGBUS);
    CHECK(!ftruncate(file, 3 * PAGE) && !stamp_of(memory, 1) && !WRITING(memory + 2 * PAGE));
}

static void bad_arguments_are_refused(void) {
    char *memory = stamp(map(3, ANON), 3), *hole = memory + 2 * PAGE;
    int file = stamped_file(1), ends[2];
    CHECK(!munmap(hole, PAGE) && !pipe(ends));
    FAILS(mmap(0, PAGE, RW, MAP_ANONYMOUS, -1, 0), EINVAL);
#ifdef SYS_mmap2
    /* Its offset counts pages, and so can be neither odd nor too large. */
    FAILS(syscall(SYS_mmap2, 0, -1L, RW, MAP_PRIVATE, file, 0), ENOMEM);
#else
    FAILS(syscall(SYS_mmap, 0, -1L, RW, ANON, -1, 0), ENOMEM);
    FAILS(syscall(SYS_mmap, 0, PAGE, RW, MAP_PRIVATE, file, 1), EINVAL);
    FAILS(syscall(SYS_mmap, 0, 2 * PAGE, RW, MAP_PRIVATE, file, -PAGE), EOVERFLOW);
#endif
    FAILS(mmap(0, PAGE, PROT_READ, MAP_PRIVATE, ends[0], 0), ENODEV);
    FAILS(munmap(memory, 0), EINVAL);
    FAILS(munmap(memory, -PAGE), EINVAL);
    FAILS(syscall(SYS_mprotect, memory + 1, PAGE, RW), EINVAL);
    FAILS(mprotect(memory, PAGE, 1 << 10), EINVAL);
    FAILS(mprotect(memory, 3 * PAGE, RW), ENOMEM);
    FAILS(syscall(SYS_mprotect, memory, -PAGE, RW), ENOMEM);
    FAILS(mremap(memory + 1, PAGE, PAGE, 0), EINVAL);
    FAILS(mremap(memory, PAGE, 0, 0), EINVAL);
    FAILS(mremap(memory, PAGE, PAGE, 1 << 10), EINVAL);
    FAILS(mremap(memory, PAGE, PAGE, MREMAP_FIXED, hole), EINVAL);
    FAILS(mremap(memory, 2 * PAGE, 2 * PAGE, MOVE_TO, memory + PAGE), EINVAL);
    FAILS(mremap(memory, 3 * PAGE, 4 * PAGE, MREMAP_MAYMOVE), EFAULT);
    CHECK(syscall(SYS_mremap, memory, PAGE, -PAGE, MREMAP_MAYMOVE) == -1);
    FAILS(madvise(memory + 1, PAGE, MADV_DONTNEED), EINVAL);
    FAILS(madvise(memory, -PAGE, MADV_DONTNEED), EINVAL);
    FAILS(madvise(hole, PAGE, MADV_DONTNEED), ENOMEM);
    CHECK(!mprotect(hole, 0, RW) && !madvise(hole, 0, MADV_DONTNEED) && is_stamped(memory, 2));
}

/* A bit for each of four pages that is in memory. */
static int resident(char *memory) {
    unsigned char pages[4];
    CHECK(!mincore(memory, 4 * PAGE, pages));
    return (pages[0] & 1) | (pages[1] & 1) << 1 | (pages[2] & 1) << 2 | (pages[3] & 1) << 3;
}

static void locked_pages_come_in_and_stay(void) {
    char *memory = map(5, ANON);
    unsigned char page;
    CHECK(!munmap(memory + 4 * PAGE, PAGE) && resident(memory) == 0 && resident(stamp(memory, 1)) == 1);
    CHECK(!mlock(memory + 2 * PAGE - 1, 2) && resident(memory) == 7);
    FAILS(madvise(memory + PAGE, PAGE, MADV_DONTNEED), EINVAL);
    FAILS(msync(memory, 2 * PAGE, MS_INVALIDATE), EBUSY);
    EXITS(0, CHILD(CHECK(!madvise(memory, 4 * PAGE, MADV_DONTNEED) && resident(memory) == 0)));
    CHECK(!munlock(memory, 2 * PAGE) && !madvise(memory, 2 * PAGE, MADV_DONTNEED) && resident(memory) == 4);
    FAILS(mlock(memory, 5 * PAGE), ENOMEM);
    FAILS(mincore(memory + 4 * PAGE, PAGE, &page), ENOMEM);
    FAILS(mincore(memory + 1, PAGE, &page), EINVAL);
    FAILS(mincore(memory, PAGE, (void *)8), EFAULT);
    CHECK(resident(map(4, ANON | MAP_LOCKED)) == 15);
    CHECK(resident(mremap(map(1, ANON | MAP_LOCKED), PAGE, 4 * PAGE, MREMAP_MAYMOVE)) == 15);
    FAILS(mlockall(0), EINVAL);
    CHECK(!mlockall(MCL_FUTURE) && resident(map(4, ANON)) == 15 && !munlockall() && resident(map(4, ANON)) == 0);
}

static const struct test_case cases[] = {
    CASE(unmapping_splits_and_spans_holes), CASE(fixed_replaces_and_a_hint_does_not),
    CASE(a_huge_sparse_mapping_costs_little), CASE(thousands_of_mappings_keep_their_rights),
    CASE(rights_come_and_go_and_keep_the_data), CASE(granting_write_does_not_skip_the_copy),
    CASE(a_read_only_file_cannot_be_written_through), CASE(remapping_shrinks_and_grows_in_place),
    CASE(remapping_moves_the_data), CASE(remapping_keeps_what_is_shared_and_what_is_not),
    CASE(discarding_forgets_only_private_changes), CASE(hints_keep_the_data), CASE(the_break_grows_and_shrinks),
    CASE(the_stack_grows_to_a_limit), CASE(a_file_ends_in_zeros_and_then_sigbus), CASE(bad_arguments_are_refused),
    CASE(locked_pages_come_in_and_stay), CASE(remapping_can_leave_the_old_range_mapped),
    CASE(remapping_nothing_duplicates_a_shared_mapping), CASE(removing_punches_a_hole_that_spares_private_copies),
};

int main(int argc, char **argv) { return RUN(cases, argc, argv); }
