//! A single server's history, and restoring from it.

mod disk_loss;
mod mistakes;
mod store;
mod takeover;

use std::collections::BTreeMap;
use std::fs;

use crate::site::{COPY, Site, files_below};

const SECTION: &str = "history: { store: { directory: history } }\n";

/// What was on the disk that is lost.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    /// The server has only crashed.
    Nothing,
    State,
    StateAndStaging,
    StateAndOutput,
}

fn with_history(site: Site) -> Site {
    fs::create_dir(site.path("history")).unwrap();
    site.write("app.yaml", site.read("app.yaml") + SECTION);
    site
}

fn copying() -> Site {
    with_history(Site::new(COPY))
}

fn lose(site: &Site, loss: Loss) {
    let directories: &[&str] = match loss {
        Loss::Nothing => &[],
        Loss::State => &["state"],
        Loss::StateAndStaging => &["state", "out/.staging"],
        Loss::StateAndOutput => &["state", "out"],
    };
    for path in directories.iter().map(|directory| site.path(directory)).filter(|path| path.exists()) {
        fs::remove_dir_all(path).unwrap();
    }
}

#[track_caller]
fn lose_and_restore(site: &Site, loss: Loss) -> String {
    lose(site, loss);
    site.expect(0, "restore app.yaml")
}

fn bytes_below(site: &Site, directory: &str) -> u64 {
    files_below(&site.path(directory)).iter().map(|file| file.metadata().unwrap().len()).sum()
}

/// It removes each file that it has loaded, and remembers the names.
#[derive(Default)]
struct Consumer {
    loaded: BTreeMap<String, String>,
    /// Whether a directory that knew what had been published has been lost.
    expects_repeats: bool,
}

impl Consumer {
    #[track_caller]
    fn take(&mut self, site: &Site) {
        for (path, text) in site.outputs() {
            fs::remove_file(site.path(format!("out/{path}"))).unwrap();
            if let Some(earlier) = self.loaded.insert(path.clone(), text.clone()) {
                assert!(self.expects_repeats, "{path} was published twice");
                assert!(earlier == text, "the name {path} was used for other bytes");
            }
        }
    }

    fn hear_of(&mut self, loss: Loss) {
        self.expects_repeats |= matches!(loss, Loss::StateAndStaging | Loss::StateAndOutput);
    }
}
