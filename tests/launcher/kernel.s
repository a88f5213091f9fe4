// A Multiboot kernel that prints its command line and its module, and then runs one of the endings
// below. It lies in the test program as data, and uses no absolute address.

.pushsection .rodata.test_kernel, "a"
.code32
.globl test_kernel, test_kernel_halt, test_kernel_reset, test_kernel_panic, test_kernel_trespass
.globl test_kernel_end

test_kernel:
    .long 0x1badb002, 0x10000, -(0x1badb002 + 0x10000)
    // Where the header goes, where the file goes, two ends left open, and the entry.
    .long 0x100000, 0x100000, 0, 0, 0x100024
    // The offset of the ending, which the test fills in.
    .long 0

    mov dx, 0x3f8
    mov esi, [ebx + 16]
2:  lodsb
    test al, al
    jz 3f
    out dx, al
    jmp 2b
3:  mov al, 10
    out dx, al

    cmp dword ptr [ebx + 20], 0
    je 4f
    mov edi, [ebx + 24]
    mov esi, [edi]
    mov ecx, [edi + 4]
    sub ecx, esi
    rep outsb

4:  mov eax, [0x100020]
    add eax, 0x100000
    jmp eax

// There is no handler, so this is a triple fault.
test_kernel_reset:
    lidt [0x100014]
    ud2

// Finds the PCI device with the IDs in edi, leaves its configuration address in ecx, and goes on.
.macro find_device
    mov ecx, 0x80000000 - 0x800
5:  add ecx, 0x800
    read_config 0
    cmp eax, edi
    jne 5b
.endm

.macro read_config register
    lea eax, [ecx + \register]
    mov dx, 0xcf8
    out dx, eax
    mov dx, 0xcfc
    in eax, dx
.endm

// Signals QEMU's pvpanic device.
test_kernel_panic:
    mov edi, 0x00111b36
    find_device
    read_config 0x10
    and eax, -16
    mov byte ptr [eax], 1
    jmp 6f

// Writes one byte of the card's command register, which takes whole words only.
test_kernel_trespass:
    mov edi, 0x100315b3
    find_device
    read_config 0x10
    and eax, -16
    mov byte ptr [eax + 0x80680], 1

test_kernel_halt:
6:  cli
    hlt
    jmp 6b
test_kernel_end:

.code64
.popsection
