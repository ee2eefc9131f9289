//! The ODBC bindings ask the linker for a library called `odbc`. This gives it an empty one, so that the binary needs no
//! driver manager to build or to start. `src/odbc/driver_manager.rs` supplies the functions.

use std::path::PathBuf;
use std::{env, fs, io};

const EMPTY_ARCHIVE: &str = "!<arch>\n";

fn main() -> io::Result<()> {
    let directory = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    fs::write(directory.join("libodbc.a"), EMPTY_ARCHIVE)?;
    println!("cargo::rustc-link-search=native={}", directory.display());
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
