//! `backup`.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek};
use std::path::Path;

use millrace_runtime::{AppBackup, Backup, BackupManifest, verify_backup};

use crate::cli::BackupOptions;
use crate::client::Client;
use crate::failure::{Failure, say};

pub(crate) fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

pub(crate) fn backup(BackupOptions { file, url, state, json }: &BackupOptions) -> Result<(), Failure> {
    let unwritable = || Failure::cannot::<io::Error>(format!("write {}", file.display()));
    // An earlier backup of this name is replaced only after the new one has been verified.
    let mut partial = tempfile::NamedTempFile::new_in(directory_of(file)).map_err(unwritable())?;
    match state {
        Some(state) => Backup::of_idle(state)?.write_to(BufWriter::new(&mut partial)).map_err(unwritable())?,
        None => {
            let mut body = Client::new(url).send("POST", "/v1/backup", Vec::new())?.into_reader();
            io::copy(&mut body, &mut partial)
                .map_err(Failure::cannot(format!("copy the backup to {}", file.display())))?;
        }
    }
    let keep = || {
        partial.rewind()?;
        let contents = verify_backup(BufReader::new(&mut partial))?;
        partial.persist(file)?.sync_all()?;
        File::open(directory_of(file))?.sync_all().map(|()| contents)
    };
    let contents = keep().map_err(unwritable())?;
    if *json {
        say(format_args!("{:#}", serde_json::json!({ "apps": contents.apps })));
        return Ok(());
    }
    say(format_args!("Wrote and checked {}", file.display()));
    list(&contents);
    Ok(())
}

pub(crate) fn list(contents: &BackupManifest) {
    for (app, AppBackup { last_unit, taken_at, next_unit }) in &contents.apps {
        let taken_at = jiff::Timestamp::from_second(*taken_at).unwrap_or_default();
        let next = next_unit.map(|unit| format!("; it goes on with unit {unit}")).unwrap_or_default();
        say(format_args!("  {app}: up to unit {last_unit}, as of {taken_at}{next}"));
    }
}
