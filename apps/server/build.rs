//! Cargo does not know that the examples and the console are part of the binary.

fn main() {
    println!("cargo::rerun-if-changed=../examples");
    println!("cargo::rerun-if-changed=console");
}
