// The ways between user mode and the kernel. The kernel takes no interrupts, so an exception at EL1
// is a fault in a guarded access or else a bug.

.macro each_pair operation
    \operation x2, x3, [sp, #2 * 8]
    \operation x4, x5, [sp, #4 * 8]
    \operation x6, x7, [sp, #6 * 8]
    \operation x8, x9, [sp, #8 * 8]
    \operation x10, x11, [sp, #10 * 8]
    \operation x12, x13, [sp, #12 * 8]
    \operation x14, x15, [sp, #14 * 8]
    \operation x16, x17, [sp, #16 * 8]
    \operation x18, x19, [sp, #18 * 8]
    \operation x20, x21, [sp, #20 * 8]
    \operation x22, x23, [sp, #22 * 8]
    \operation x24, x25, [sp, #24 * 8]
    \operation x26, x27, [sp, #26 * 8]
    \operation x28, x29, [sp, #28 * 8]
    \operation x0, x1, [sp]
.endm

// Fills in the context that the stack pointer points to, and returns from `run_user`.
.macro from_user kind
.balign 128
    each_pair stp
    mrs x0, sp_el0
    mrs x1, elr_el1
    mrs x2, spsr_el1
    stp x30, x0, [sp, #30 * 8]
    stp x1, x2, [sp, #{PC}]
    ldr x1, [sp, #{KERNEL_SP}]
    mov sp, x1
    ldr x19, [sp, #16]
    ldp x29, x30, [sp], #32
    mov x0, #\kind
    ret
.endm

.macro unexpected count
.rept \count
.balign 128
    b fatal
.endr
.endm

.text
.balign 2048
.global vectors
vectors:
    unexpected 4                    // EL1 on SP_EL0
.balign 128
    b kernel_synchronous
    unexpected 3
    from_user {SYNCHRONOUS}
    from_user {INTERRUPT}
    from_user {ERROR}               // FIQ, which nothing is routed to
    from_user {ERROR}
    unexpected 4                    // AArch32

// Runs the context at x0, and returns the kind of exception that ended it. Of the caller's
// registers it keeps only x19, x29 and the stack pointer.
.global run_user
run_user:
    stp x29, x30, [sp, #-32]!
    str x19, [sp, #16]
    mov x1, sp
    str x1, [x0, #{KERNEL_SP}]
    mov sp, x0
    ldp x30, x0, [sp, #30 * 8]
    ldp x1, x2, [sp, #{PC}]
    movz x3, #{USER_FLAGS} >> 16, lsl #16
    movk x3, #{USER_FLAGS} & 0xffff
    and x2, x2, x3
    msr sp_el0, x0
    msr elr_el1, x1
    msr spsr_el1, x2
    each_pair ldp
    dsb nsh                         // the walker must see the entries that the kernel has stored
    eret
    dsb nsh                         // nothing runs past the return, even speculatively
    isb

// A data abort in a guarded routine returns from it, with the syndrome in x0 and the address in x1.
kernel_synchronous:
    mrs x16, elr_el1
    adr x17, guarded_start
    sub x16, x16, x17
    cmp x16, #guarded_end - guarded_start
    b.hs fatal
    mrs x0, esr_el1
    ubfx x1, x0, #{CLASS_SHIFT}, #6
    cmp x1, #{KERNEL_DATA_ABORT}
    b.ne fatal
    mrs x1, far_el1
    msr elr_el1, x30
    eret

// Moves to this CPU's fault stack, since the old one may be what faulted. A frame record for the
// faulting instruction leads the backtrace on.
fatal:
    mrs x0, tpidr_el1
    ldr x1, ={FAULT_STACK_TOP}
    add x1, x1, x0, lsl #{STACKS_SHIFT}
    mov sp, x1
    mrs x0, elr_el1
    add x1, x0, #4
    stp x29, x1, [sp, #-16]!
    mov x29, sp
    bl {kernel_exception}
.ltorg

// Copies x2 bytes from x1 to x0.
.macro copy load, store, load_byte, store_byte
    b 2f
1:  \load x3, [x1]
    \load x4, [x1, #8]
    \load x5, [x1, #16]
    \load x6, [x1, #24]
    \store x3, [x0]
    \store x4, [x0, #8]
    \store x5, [x0, #16]
    \store x6, [x0, #24]
    add x0, x0, #32
    add x1, x1, #32
2:  subs x2, x2, #32
    b.hs 1b
    adds x2, x2, #32 - 8
    b.lo 4f
3:  \load x3, [x1]
    \store x3, [x0]
    add x0, x0, #8
    add x1, x1, #8
    subs x2, x2, #8
    b.hs 3b
4:  adds x2, x2, #8
    b.eq 6f
5:  \load_byte w3, [x1]
    \store_byte w3, [x0]
    add x0, x0, #1
    add x1, x1, #1
    subs x2, x2, #1
    b.ne 5b
6:  mov x0, #0
    ret
.endm

// LDTR and STTR have the rights of user code. Each routine returns 0 in x0 unless it faults.
guarded_start:
.global guarded_copy_from_user, guarded_copy_to_user
.global guarded_load_user, guarded_store_user, guarded_load_kernel
guarded_copy_from_user:
    copy ldtr, str, ldtrb, strb
guarded_copy_to_user:
    copy ldr, sttr, ldrb, sttrb
guarded_load_user:
    ldtr w1, [x0]
    mov x0, #0
    ret
guarded_store_user:
    sttr w1, [x0]
    mov x0, #0
    ret
guarded_load_kernel:
    ldr x1, [x0]
    mov x0, #0
    ret
guarded_end:

// Unwinders know a signal frame by the two instructions that it returns to, and look up the one
// before them.
.section .signal_return, "ax"
.global signal_return
signal_return:
    nop
    mov x8, #139                    // rt_sigreturn
    svc #0
.text
