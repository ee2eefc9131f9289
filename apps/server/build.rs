//! Cargo does not know that the examples are part of the binary.

fn main() {
    println!("cargo::rerun-if-changed=../examples");
}
