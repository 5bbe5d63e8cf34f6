/* The vDSO is one segment, which is read-only and needs no relocation. */

PHDRS {
    all PT_LOAD FILEHDR PHDRS FLAGS(5);
    dynamic PT_DYNAMIC FLAGS(4);
    unwinding PT_GNU_EH_FRAME FLAGS(4);
}

SECTIONS {
    /* `PARAMETERS_OFFSET` in src/lib.rs. */
    .parameters 0x100 : { KEEP(*(.parameters)) } :all
    .hash : { *(.hash) }
    .gnu.hash : { *(.gnu.hash) }
    .dynsym : { *(.dynsym) }
    .dynstr : { *(.dynstr) }
    .gnu.version : { *(.gnu.version) }
    .gnu.version_d : { *(.gnu.version_d) }
    .dynamic : { *(.dynamic) } :all :dynamic
    .eh_frame_hdr : { *(.eh_frame_hdr) } :all :unwinding
    .eh_frame : { *(.eh_frame) } :all
    .text : { *(.text .text.* .rodata .rodata.*) }
    .rel.dyn : { *(.rel.dyn .rel.plt) }
    .rela.dyn : { *(.rela.dyn .rela.plt) }
    .data : { *(.got .got.* .data .data.* .bss .bss.*) }
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .comment) }
}

ASSERT(SIZEOF_HEADERS <= ADDR(.parameters), "the vDSO's headers overlap its parameters")
ASSERT(SIZEOF(.rel.dyn) + SIZEOF(.rela.dyn) == 0, "nobody relocates the vDSO")
ASSERT(SIZEOF(.data) == 0, "nothing in the vDSO can be written")
