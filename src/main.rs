//! The `elasticbuf` command.

/// `max_session_memory` depends on its count.
#[cfg(feature = "engine")]
#[global_allocator]
static ALLOCATOR: elasticbuf::CountingAllocator = elasticbuf::CountingAllocator;

fn main() -> std::process::ExitCode {
    elasticbuf::run_command_line()
}
