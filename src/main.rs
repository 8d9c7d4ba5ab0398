//! The `elasticbuf` command.

fn main() -> std::process::ExitCode {
    elasticbuf::run_command_line()
}
