//! The `elasticbuf` command.

/// `max_session_memory` depends on its count.
#[cfg(feature = "engine")]
#[global_allocator]
static ALLOCATOR: elasticbuf::CountingAllocator = elasticbuf::CountingAllocator;

fn main() -> std::process::ExitCode {
    elasticbuf::run_command_line(unmap_openssl)
}

/// Only the client commands use OpenSSL. In the server, every fork would copy the page table entries
/// of its relocated tables, and autosize would lock its code in memory.
#[allow(unsafe_code)]
fn unmap_openssl() {
    #[cfg(openssl_apart)]
    {
        unsafe extern "C" {
            static mut bundled_openssl_start: u8;
            static mut bundled_openssl_end: u8;
        }
        let (start, end) = (&raw mut bundled_openssl_start, &raw mut bundled_openssl_end);
        // SAFETY: `openssl.ld` puts nothing else in these pages. Only libpq calls OpenSSL, and this
        // process never calls libpq.
        unsafe { libc::munmap(start.cast(), end.addr() - start.addr()) };
    }
}
