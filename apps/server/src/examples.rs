//! The example apps, embedded in the binary.

use std::fs;
use std::path::Path;

use include_dir::{Dir, include_dir};

use crate::failure::{Failure, say};

static EXAMPLES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../examples");

/// Leaves out the examples that are crates, since each of those needs its own binary.
pub(crate) fn names() -> Vec<&'static str> {
    EXAMPLES
        .dirs()
        .filter(|example| !EXAMPLES.contains(example.path().join("Cargo.toml")))
        .filter_map(|example| example.path().to_str())
        .collect()
}

pub(crate) fn app_file(example: &str) -> &'static str {
    EXAMPLES
        .get_file(format!("{example}/app.yaml"))
        .and_then(|file| file.contents_utf8())
        .expect("every example has one")
}

/// Creates the directory. One that exists must be empty.
pub(crate) fn claim_directory(directory: &Path) -> Result<(), Failure> {
    if fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Failure::Usage(format!("{} is not empty; name a new directory", directory.display())));
    }
    fs::create_dir_all(directory).map_err(Failure::cannot(format!("create {}", directory.display())))
}

pub(crate) fn write(directory: &Path, example: &str) -> Result<(), Failure> {
    claim_directory(directory)?;
    let files = EXAMPLES.get_dir(example).expect("the command line allows only these names");
    write_tree(files, directory).map_err(Failure::cannot(format!("write to {}", directory.display())))?;
    let app = directory.join("app.yaml");
    say(format_args!("Wrote the example `{example}`. To run it on its sample files:\n"));
    say(format_args!("    millrace run {} --once --flush", app.display()));
    Ok(())
}

fn write_tree(tree: &Dir, target: &Path) -> std::io::Result<()> {
    let inside = |path: &Path| target.join(path.file_name().unwrap_or_default());
    fs::create_dir_all(target)?;
    tree.files().try_for_each(|file| fs::write(inside(file.path()), file.contents()))?;
    tree.dirs().try_for_each(|tree| write_tree(tree, &inside(tree.path())))
}
