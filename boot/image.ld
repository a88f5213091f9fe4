/* The image runs where it is loaded. Each part starts on a page so that it can have its own
   access rights; src/layout.rs reads the symbols. */

/* PVH finds its own entry through a note. */
ENTRY(multiboot2_entry)

PAGE_BYTES = 4K;
/* The node is built on the stack before it is moved into place. */
STACK_BYTES = 4M;

PHDRS {
    code PT_LOAD FLAGS(5);
    constants PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
    note PT_NOTE FLAGS(4);
}

SECTIONS {
    /* Below 1 MiB is the firmware's. */
    . = 1M;

    /* The loops that every payload byte goes through come first, where none spans two pages. */
    .text : {
        image_code = .;
        *(.text.memcpy .text.memset .text.memcmp .text.bcmp .text.memmove)
        /* Loaders search the file's first 32 KiB for this header. */
        KEEP(*(.multiboot2))
        . = ALIGN(PAGE_BYTES);
        *(.text.*bareib_checksum*sse2* .text.*bareib_checksum*avx2*)
        *(.text .text.*)
    } :code

    . = ALIGN(PAGE_BYTES);
    .note : { image_constants = .; KEEP(*(.note.Xen)) } :constants :note
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.*) } :constants
    .got : { *(.got .got.*) } :constants

    . = ALIGN(PAGE_BYTES);
    .data : { image_data = .; *(.data .data.*) } :data
    .bss (NOLOAD) : {
        *(.bss .bss.* COMMON)
        . = ALIGN(PAGE_BYTES);
        image_stack_guard = .;
        . += PAGE_BYTES;
        image_stack = .;
        . += STACK_BYTES;
        image_end = .;
    } :data

    ASSERT(image_end <= 8M, "OVMF keeps memory from 8 MiB up, so GRUB could not load the image")

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table .gcc_except_table.* .note.*) }
}
