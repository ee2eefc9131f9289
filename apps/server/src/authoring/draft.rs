//! `init`, and the app that it drafts for a user's file.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::Path;

use millrace_formats::{Compression, Draft, DraftField, Inspection, archive, schema_yaml, yaml_text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::InitOptions;
use crate::failure::{Failure, say};
use crate::summary::count;
use crate::table::visible;
use crate::{examples, target};

const SCHEMA_INDENT: usize = 6;
const MAX_NAME_LENGTH: usize = 32;

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct DraftedApp {
    /// The app file.
    text: String,
    fields: usize,
    /// How many records the types were guessed from.
    records: usize,
    notes: Vec<String>,
}

pub(crate) fn init(
    InitOptions { directory, from, encoding, grammar, ty, example }: &InitOptions,
) -> Result<(), Failure> {
    let directory = directory.as_deref().unwrap_or(Path::new(""));
    let Some(file) = from else { return examples::write(directory, example) };
    let name = file.file_name().unwrap_or_default();
    if name.to_string_lossy().starts_with('.') || ["archive", "duplicate", "failed"].iter().any(|own| name == *own) {
        return Err(Failure::Usage(format!("no input may have the name of {}; rename it", file.display())));
    }
    let app = directory.join("app.yaml");
    let copy = directory.join("in").join(name);
    let is_in_place = copy.canonicalize().is_ok_and(|copy| file.canonicalize().is_ok_and(|file| file == copy));
    if let Some(taken) = [&app, &copy].into_iter().take(if is_in_place { 1 } else { 2 }).find(|path| path.exists()) {
        return Err(Failure::Usage(format!(
            "{} is there already; name another directory: millrace init DIR --from ...",
            taken.display()
        )));
    }
    let ber = (!grammar.is_empty()).then(|| {
        let inspection = Inspection { grammar: grammar.clone(), ty: ty.clone(), ..Inspection::default() };
        let written = grammar.iter().map(|path| as_seen_from(directory, path)).collect::<Result<Vec<_>, _>>();
        written.map(|written| (inspection, written))
    });
    let draft = draft_app(file, encoding.as_deref(), ber.transpose()?)?;
    let write = || {
        fs::create_dir_all(directory.join("in"))?;
        if !is_in_place {
            fs::copy(file, &copy)?;
        }
        File::create_new(&app)?.write_all(draft.text.as_bytes())
    };
    write().map_err(Failure::cannot(format!("write {}", app.display())))?;
    target::load(&app, &[], None)?;
    let fields = count(draft.fields as u64, "field");
    let records = count(draft.records as u64, "record");
    say(format_args!("Wrote {}, with {fields}. Their types are guesses from {records}, so check them.", app.display()));
    draft.notes.iter().for_each(say);
    say(format_args!("\n    millrace preview {} {}", quoted(&app), quoted(file)));
    say(format_args!("    millrace run {} --once", quoted(&app)));
    Ok(())
}

/// `ber` has the file's grammar, and the grammar's paths as the app file must write them.
pub(crate) fn draft_app(
    file: &Path,
    encoding: Option<&str>,
    ber: Option<(Inspection, Vec<String>)>,
) -> Result<DraftedApp, Failure> {
    let mut opened = File::open(file).map_err(Failure::cannot(format!("read {}", file.display())))?;
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let member =
        archive::largest_member(&opened, &name).map_err(Failure::cannot(format!("unpack {}", file.display())))?;
    opened.rewind().map_err(Failure::cannot(format!("read {}", file.display())))?;
    let (member, unpacked) = member.unzip();
    let opened = unpacked.unwrap_or(opened);
    let compression = Compression::of_name(member.as_deref().unwrap_or(&name));
    let draft = match ber {
        None => Draft::of(opened, compression, encoding),
        Some((inspection, grammar)) => Draft::of_ber(opened, compression, &inspection, &grammar),
    };
    let whole_name =
        member.iter().fold(file.display().to_string(), |file, member| format!("{} in {file}", visible(member)));
    let mut draft = draft.map_err(Failure::cannot(format!("draft an app for {whole_name}")))?;
    draft.notes.extend(member.as_deref().map(|member| format!("The draft is for the archive's largest member, {}. If other members have no records, name them in `skip_members`.", visible(member))));
    let text = app_file(&name, member.as_deref(), &draft);
    Ok(DraftedApp { text, fields: draft.fields.len(), records: draft.records, notes: draft.notes })
}

/// The path as an app file in `directory` must write it.
fn as_seen_from(directory: &Path, path: &Path) -> Result<String, Failure> {
    let absolute = path.canonicalize().map_err(Failure::cannot(format!("read {}", path.display())))?;
    let inside =
        Path::new(".").join(directory).canonicalize().ok().and_then(|directory| absolute.strip_prefix(directory).ok());
    Ok(inside.filter(|inside| !inside.as_os_str().is_empty()).unwrap_or(&absolute).to_string_lossy().into_owned())
}

/// The path, quoted for a shell if it needs that.
fn quoted(path: &Path) -> String {
    match visible(&path.to_string_lossy()) {
        plain if plain.chars().all(|c| c.is_alphanumeric() || "./_-".contains(c)) => plain,
        odd => format!("'{}'", odd.replace('\'', r"'\''")),
    }
}

/// The first word of a file's name, since the rest tends to be a date or a number.
fn app_name(file: &str) -> String {
    let word = file
        .split('.')
        .next()
        .unwrap_or_default()
        .split(|c: char| !c.is_ascii_alphabetic())
        .find(|word| !word.is_empty());
    word.unwrap_or("records").to_lowercase().chars().take(MAX_NAME_LENGTH).collect()
}

/// A regular expression for the ending of this name, with or without compression.
fn ending(file: &str) -> Option<String> {
    let unpacked = if Compression::of_name(file) == Compression::None { file } else { file.rsplit_once('.')?.0 };
    let is_ending = |ending: &str| ending.starts_with(char::is_alphabetic) && !ending.contains('/');
    let (_, ending) = unpacked.rsplit_once('.').filter(|(_, ending)| is_ending(ending))?;
    Some(format!(r"\.{}(\.gz|\.zst)?$", regex::escape(ending)))
}

/// The pattern of an archive also covers its members, so that a member of another kind is not read as records.
fn pattern(file: &str, member: Option<&str>) -> Option<String> {
    let own = if file.to_lowercase().ends_with(".tgz") { r"\.tgz$".to_owned() } else { ending(file)? };
    let endings = Vec::from_iter([own].into_iter().chain(member.and_then(ending)));
    Some(yaml_text(&format!("(?i){}", endings.join("|"))))
}

/// Example steps for these fields. They work once the `#` is removed.
fn suggestions(fields: &[DraftField]) -> String {
    let first = &fields[0].name;
    let mut text = format!(
        "# Steps check, enrich and change each record, in SQL.
# chain:
#   steps:
#     - reject:
#         when: '\"{first}\" IS NULL'
#         reason: incomplete
"
    );
    if let Some(DraftField { name: time, .. }) = fields.iter().find(|field| field.is_timestamp) {
        let texts = fields
            .iter()
            .filter(|field| !field.is_number && !field.is_timestamp && !field.is_list)
            .take(2)
            .map(|field| &*field.name);
        let key = Vec::from_iter(texts.chain([&**time])).join(", ");
        text += &format!(
            "
# A context remembers records. Make the key the fields that together tell one record from all others.
# context:
#   steps:
#     - name: once
#       dedup: {{ key: [{key}], time: {time}, keep: 15d }}
"
        );
    }
    text
}

fn app_file(file: &str, member: Option<&str>, draft: &Draft) -> String {
    let name = app_name(file);
    let format = &draft.format;
    let note = String::from_iter(draft.notes.iter().map(|note| format!("    # {note}\n")));
    let pattern = pattern(file, member)
        .map_or("# pattern: '^CDR_' # without one, every file is taken".into(), |pattern| {
            format!("pattern: {pattern}")
        });
    format!(
        "# A draft for files like {file}. Its types are guesses from {records}, so check each of them.
name: {name}
timezone: UTC # of the times that have no offset, such as Europe/Berlin

sources:
  input:
    files:
      directory: in # each file is moved to in/archive once it has committed
      {pattern}
      settle: 5s # a file is taken once it has been unchanged for so long
{note}    format: {format}
    # Types: text, int, decimal(p,s), float, bool, date, timestamp, bytes, list and struct. `not null` behind one rejects empty values.
    schema:
{schema}
{suggestions}
sinks:
  # Writes every field to out/{name}. What cannot be read goes to out/rejected, with the reason.
  {name}: {{}}
",
        file = visible(file),
        records = count(draft.records as u64, "record"),
        schema = schema_yaml(&draft.fields, SCHEMA_INDENT),
        suggestions = suggestions(&draft.fields),
        name = if name == "rejected" { "records" } else { &name },
    )
}
