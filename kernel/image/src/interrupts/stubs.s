# One stub for each vector, at a fixed stride, and the path that they share into Rust.

.pushsection .text.interrupt_stubs, "ax", @progbits
.balign {stub_bytes}
.global bareib_interrupt_stubs
bareib_interrupt_stubs:
.set .Lvector, 0
.rept 256
    # The CPU pushes an error code for these vectors only.
    .if !(.Lvector == 8 || (.Lvector >= 10 && .Lvector <= 14) || .Lvector == 17 || .Lvector == 21 || .Lvector == 29 || .Lvector == 30)
    pushq $0
    .endif
    pushq $.Lvector
    jmp .Lsave_and_handle
    .balign {stub_bytes}
    .set .Lvector, .Lvector + 1
.endr

# The CPU's five words, the stub's two, these ten and a spare one leave the stack on a 16-byte boundary.
.Lsave_and_handle:
    pushq %rbp
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    pushq %\register
    .endr
    leaq 9 * 8(%rsp), %rdi
    subq $512 + 8, %rsp
    fxsave64 (%rsp)
    cld
    callq {handle}
    fxrstor64 (%rsp)
    addq $512 + 8, %rsp
    .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    popq %\register
    .endr
    addq $3 * 8, %rsp
    iretq
.popsection
