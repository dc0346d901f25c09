/* One flat image, which runs at any address. It begins with `Image`, and nothing relocates it. */
ENTRY(agent_start)
SECTIONS {
    . = 0;
    .text : {
        agent_code = .;
        LONG(agent_code_end) LONG(agent_end) LONG(agent_start)
        LONG(agent_bootstrap) LONG(agent_bootstrap_end - agent_bootstrap)
        *(.text .text.* .rodata .rodata.*)
    }
    .rela.dyn : { *(.rela.*) }
    .got : { *(.got .got.*) }
    .data : { *(.data .data.*) }
    .stubs (NOLOAD) : ALIGN(16) { agent_stubs = .; . += 8K; . = ALIGN(4K); }
    agent_code_end = .;
    .bss (NOLOAD) : { *(.bss .bss.*) }
    agent_end = .;
    /DISCARD/ : { *(.eh_frame* .comment .note.* .dynsym .dynstr .dynamic .hash .gnu.hash .interp) }
}
ASSERT(SIZEOF(.rela.dyn) + SIZEOF(.got) + SIZEOF(.data) == 0, "the agent may have no addresses or initial values in its data")
