//! The `millrace` binary.

fn main() {
    millrace::main()
}
