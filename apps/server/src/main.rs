//! The `millrace` binary.

fn main() -> std::process::ExitCode {
    millrace::main()
}
