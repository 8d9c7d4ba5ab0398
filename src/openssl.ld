/* Puts all of OpenSSL in whole pages at the end of the program. See `unmap_openssl` in main.rs. */
SECTIONS {
    .openssl.text : ALIGN(CONSTANT(MAXPAGESIZE)) {
        HIDDEN(bundled_openssl_start = .);
        *libopenssl_sys-*:*-lib-*.o(.text .text.* .rodata .rodata.*)
    }
    .openssl.data : ALIGN(CONSTANT(MAXPAGESIZE)) {
        *libopenssl_sys-*:*-lib-*.o(.data .data.* .bss .bss.*)
        . = ALIGN(CONSTANT(MAXPAGESIZE));
        HIDDEN(bundled_openssl_end = .);
    }
    /* Its destructor would run in a server that has unmapped it. It does nothing unless a program has
       called OPENSSL_cleanup, which libpq does not. */
    /DISCARD/ : { *libopenssl_sys-*:*-lib-*.o(.fini_array .fini_array.*) }
} INSERT AFTER .bss;
