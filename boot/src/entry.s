# From 32-bit protected mode to Rust. The loader has zeroed .bss, as ELF requires.

.set XEN_ELFNOTE_PHYS32_ENTRY, 18

.set MULTIBOOT2_MAGIC, 0xe85250d6
.set MULTIBOOT2_FRAMEBUFFER, 5
.set MULTIBOOT2_OPTIONAL, 1

.set PAGE_BYTES, 4096
.set LARGE_PAGE_BYTES, 2 << 20
.set DIRECTORIES, 4                     # one for each GiB
.set PRESENT_WRITABLE, 0x03
.set LARGE, 0x80

.set CR0_PE_MP_NE_WP_PG, 0x80010023     # and by omission: caches on, no FPU emulation
.set CR4_PAE_OSFXSR_OSXMMEXCPT, 0x620
.set MSR_EFER, 0xc0000080
.set EFER_LME, 0x100
.set MXCSR_ALL_MASKED, 0x1f80
.set CODE_SELECTOR, 8

.pushsection .note.Xen, "a", @note
.balign 4
    .long 4, 8, XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .quad pvh_entry
.popsection

.pushsection .multiboot2, "a", @progbits
.balign 8
.Lheader:
    .long MULTIBOOT2_MAGIC, 0           # the architecture is i386
    .long .Lheader_end - .Lheader
    .long 0x100000000 - MULTIBOOT2_MAGIC - (.Lheader_end - .Lheader)
    # UEFI has no text mode, so without this its machines would have no screen.
    .word MULTIBOOT2_FRAMEBUFFER, MULTIBOOT2_OPTIONAL
    .long 20, 0, 0, 0                   # the tag's size; any width, height and depth
.balign 8
    .long 0, 8                          # the last tag
.Lheader_end:
.popsection

.pushsection .text.entry, "ax", @progbits
.code32
.global multiboot2_entry
multiboot2_entry:
    movl ${multiboot2_main}, %ebp
    jmp .Lenter_long_mode

.global pvh_entry
pvh_entry:
    movl ${pvh_main}, %ebp

# Calls the 64-bit function at %ebp with the loader's %ebx and %eax as its arguments.
.Lenter_long_mode:
    movl %eax, %esi
    cli
    cld

    movl $.Ldirectory_pointers + PRESENT_WRITABLE, .Lroot_table
    movl $.Ldirectories + PRESENT_WRITABLE, %eax
    xorl %ecx, %ecx
2:  movl %eax, .Ldirectory_pointers(, %ecx, 8)
    addl $PAGE_BYTES, %eax
    incl %ecx
    cmpl $DIRECTORIES, %ecx
    jb 2b

    movl $PRESENT_WRITABLE + LARGE, %eax
    xorl %ecx, %ecx
3:  movl %eax, .Ldirectories(, %ecx, 8)
    addl $LARGE_PAGE_BYTES, %eax
    incl %ecx
    cmpl $DIRECTORIES * 512, %ecx
    jb 3b

    movl $.Lroot_table, %eax
    movl %eax, %cr3
    movl $CR4_PAE_OSFXSR_OSXMMEXCPT, %eax
    movl %eax, %cr4
    movl $MSR_EFER, %ecx
    rdmsr
    orl $EFER_LME, %eax
    wrmsr
    movl $CR0_PE_MP_NE_WP_PG, %eax
    movl %eax, %cr0
    lgdtl .Lgdt_pointer
    ljmpl $CODE_SELECTOR, $.Llong_mode

.code64
.Llong_mode:
    xorl %eax, %eax
    movl %eax, %ds
    movl %eax, %es
    movl %eax, %fs
    movl %eax, %gs
    movl %eax, %ss
    movl $image_end, %esp
    movl %esi, %edx
    xorl %esi, %esi
    movl $low_memory_copy, %edi
    movl ${low_memory_bytes} / 8, %ecx
    rep movsq
    fninit
    ldmxcsr .Lmxcsr(%rip)
    # The upper halves of the registers are undefined after the change of mode.
    movl %ebx, %edi
    movl %edx, %esi
    movl %ebp, %ebp
    callq *%rbp
    ud2
.popsection

.pushsection .rodata.entry, "a", @progbits
.balign 8
.Lgdt:
    .quad 0
    .quad 0x00af9b000000ffff            # 64-bit code, ring 0
.Lgdt_pointer:
    .word .Lgdt_pointer - .Lgdt - 1
    .long .Lgdt
.balign 4
.Lmxcsr:
    .long MXCSR_ALL_MASKED
.popsection

.pushsection .bss.entry, "aw", @nobits
.balign PAGE_BYTES
.Lroot_table:
    .skip PAGE_BYTES
.Ldirectory_pointers:
    .skip PAGE_BYTES
.Ldirectories:
    .skip DIRECTORIES * PAGE_BYTES
.global low_memory_copy
low_memory_copy:
    .skip {low_memory_bytes}
.popsection
