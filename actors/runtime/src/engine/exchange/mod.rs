//! The exchange between the shards of a cluster. A unit writes one exchange file for each shard that it has records
//! for. The file is staged, committed and published like any output.
//!
//! A file is a sequence of frames: a header, one frame for each batch, and an end marker.

mod receiver;

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::codec::{Added, Format};
use millrace_checkpoint::{AppStore, Change, Output, Received, Replay, StoreError, codec};
use millrace_connectors::connector_state::{self, Position};
use millrace_connectors::disk::frames;
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::paths;
use millrace_connectors::publishing::staging::StagedFile;
use millrace_formats::RawRecords;
use millrace_operators::{ExchangeBatch, Pass};

use super::sink::Sealed;
use super::unit::{FileTexts, UnitInfo};
use crate::plan::{AppPlan, Shard, SourcePlan};
use crate::state_paths;

pub(super) use receiver::receive;

/// A shard takes no more input while this many of its files, or this many bytes, wait for one other shard.
const MAX_WAITING: usize = 64;
const MAX_WAITING_BYTES: usize = 16 << 20;

/// What the receiving shard must know of the records' origin, besides their file.
#[derive(Clone, Default, Encode, Decode)]
#[bincode(decode_context = "Format")]
pub(super) struct Provenance {
    /// The sender whose watermark the records advance. The records of a replay have none.
    pub(super) sender: Option<String>,
    pub(super) replay: Option<Replay>,
    /// The shard's other senders that windows must wait for, by their names within the source.
    pub(super) expected_senders: Added<Vec<String>>,
}

/// Each files shard counts as a separate sender, so that a window waits for the slowest shard.
pub(super) fn sender(shard: impl std::fmt::Display, named: &str) -> String {
    format!("{shard}/{named}")
}

/// The senders that a keys shard must wait for from the start, as pairs of source and sender.
pub(super) fn expected_senders(app: &AppPlan) -> Vec<(Arc<str>, Arc<str>)> {
    let Some(Shard::Keys(_)) = app.shard() else { return Vec::new() };
    let of = |source: &SourcePlan| {
        let name = Arc::<str>::from(&*source.name);
        (0..app.shard_count()).map(move |number| (name.clone(), sender(Shard::Files(number), "").into()))
    };
    app.sources.iter().filter(|source| source.can_spread()).flat_map(of).collect()
}

#[derive(Clone, Encode, Decode)]
#[bincode(decode_context = "Format")]
pub(super) struct ExchangeHeader {
    pub(super) from: Received,
    pub(super) provenance: Provenance,
    pub(super) texts: FileTexts,
    /// Identifies the chain that the records have been through. It differs after an edit of the app.
    pub(super) signature: String,
}

/// One batch. It has the records' raw bytes too, because a reject needs them.
#[derive(Encode, Decode)]
#[bincode(decode_context = "Format")]
struct ExchangeFrame {
    rows: ExchangeBatch,
    bytes: Vec<u8>,
    numbers: Vec<u64>,
    lengths: Vec<u32>,
    preamble: Vec<u8>,
    /// The batch's sender within its source. Without one, the sender is that of the whole file.
    sender: Added<String>,
}

/// One batch's records for one shard.
pub(super) struct EncodedFrame {
    to: usize,
    pub(super) records: u64,
    pub(super) frame: Vec<u8>,
}

/// Takes the records that other shards must process out of a pass. Returns `None` if the contexts run here. `record`
/// gives a row's number in its file, and its raw bytes.
pub(super) fn split_off<'a>(
    app: &AppPlan,
    pass: &mut Pass,
    preamble: &[u8],
    record: impl Fn(usize) -> (u64, Cow<'a, [u8]>),
) -> Option<Vec<EncodedFrame>> {
    let sender = pass.sender_name().unwrap_or_default().to_owned();
    let encode = |(to, positions, rows): (usize, Vec<usize>, ExchangeBatch)| {
        let records = Vec::from_iter(positions.into_iter().map(&record));
        let mut bytes = Vec::with_capacity(records.iter().map(|(_, bytes)| bytes.len()).sum());
        records.iter().for_each(|(_, its)| bytes.extend_from_slice(its));
        let (numbers, lengths) = records.iter().map(|(number, bytes)| (*number, bytes.len() as u32)).unzip();
        let frame_content =
            ExchangeFrame { rows, bytes, numbers, lengths, preamble: preamble.to_vec(), sender: Added(sender.clone()) };
        EncodedFrame { to, records: records.len() as u64, frame: codec::encode(&Some(frame_content)) }
    };
    Some(app.exchange_point()?.split_off(pass, app.shard_count()).into_iter().map(encode).collect())
}

pub(super) struct ExchangeReader<'a> {
    path: &'a Path,
    file: File,
    frame: Vec<u8>,
}

impl<'a> ExchangeReader<'a> {
    pub(super) fn open(path: &'a Path) -> Result<(Self, ExchangeHeader), Fault> {
        let mut reader = Self { path, file: File::open(path).doing("read", path)?, frame: Vec::new() };
        reader.read().map(|exchange_header| (reader, exchange_header))
    }

    fn read<T: for<'b> bincode::BorrowDecode<'b, codec::Format>>(&mut self) -> Result<T, Fault> {
        frames::read(&self.file, &mut self.frame).doing("read", self.path)?;
        codec::decode(&self.frame).map_err(|error| Fault::Fatal(format!("{}: {error}", self.path.display())))
    }

    /// Also returns the name of the batch's sender, which may be empty.
    pub(super) fn next(&mut self) -> Result<Option<(ExchangeBatch, RawRecords, String)>, Fault> {
        let frame = self.read::<Option<ExchangeFrame>>()?;
        Ok(frame.map(|ExchangeFrame { rows, bytes, numbers, lengths, preamble, sender }| {
            (rows, RawRecords::picked(bytes, numbers, &lengths, preamble), sender.0)
        }))
    }
}

/// The exchange files that wait for this shard, as the sending shard's name, the file's number and its path.
pub(crate) fn waiting(app: &AppPlan) -> Result<Vec<(String, u64, PathBuf)>, Fault> {
    let Some(shard @ Shard::Keys(_)) = app.shard() else { return Ok(Vec::new()) };
    let directory = state_paths::exchange_directory(&app.output, shard);
    let mut found = Vec::new();
    for entry in fs::read_dir(&directory).doing("list", &directory)? {
        let Some(entry) = if_present(entry).doing("list", &directory)? else { continue };
        if let Some((from, number)) = state_paths::parse_exchange_file_name(&entry.file_name().to_string_lossy()) {
            found.push((from.to_owned(), number, entry.path()));
        }
    }
    Ok(found)
}

/// The exchange files that this shard has written, for each receiving shard.
pub(super) struct SentFiles(Vec<SentToShard>);

struct SentToShard {
    total: u64,
    /// The unit and the size of each of the latest files, newest first.
    recent: VecDeque<(u64, usize)>,
}

impl SentToShard {
    /// How many files may be waiting when the next is written. At least one may, so that both shards have work.
    fn allowance(&self) -> usize {
        let mut bytes = 0;
        let is_too_much = |(_, size): &(u64, usize)| {
            bytes += size;
            bytes > MAX_WAITING_BYTES
        };
        self.recent.iter().position(is_too_much).unwrap_or(MAX_WAITING).clamp(1, MAX_WAITING)
    }
}

fn position_key(to: usize) -> Vec<u8> {
    connector_state::position(Position::HandedOn, &Shard::Keys(to).to_string())
}

impl SentFiles {
    pub(super) fn load(app: &AppPlan, store: &AppStore) -> Result<Self, StoreError> {
        let receivers = 0..app.exchange_point().map_or(0, |_| app.shard_count());
        let count =
            |to| Ok(SentToShard { total: store.note(&position_key(to))?.unwrap_or(0), recent: VecDeque::new() });
        receivers.map(count).collect::<Result<_, _>>().map(Self)
    }

    /// Whether every exchange file so far has been published.
    pub(super) fn are_published(&self, app: &AppPlan) -> bool {
        self.0.iter().enumerate().all(|(to, count)| {
            count
                .recent
                .front()
                .is_none_or(|(unit, _)| !paths::staged(&app.workplace, *unit, &sink_name(to), 0).exists())
        })
    }

    /// Whether no receiving shard is too far behind. A keys shard never waits, because it might wait for itself.
    pub(super) fn have_room(&self, app: &AppPlan) -> bool {
        let Some(from @ Shard::Files(_)) = app.shard() else { return true };
        !self.0.iter().enumerate().any(|(to, count)| {
            let allowance = count.allowance();
            let name = state_paths::exchange_file_name(from, count.total.saturating_sub(allowance as u64));
            let staged = |(unit, _): &(u64, usize)| paths::staged(&app.workplace, *unit, &sink_name(to), 0);
            // Staging is checked first, so a file that is being published is found in one of the two places.
            count.recent.get(allowance).is_some_and(|its| staged(its).exists())
                || state_paths::exchange_directory(&app.output, Shard::Keys(to)).join(name).exists()
        })
    }
}

/// One unit's exchange files, while they are written.
#[derive(Default)]
pub(super) struct ExchangeWriter {
    pub(super) provenance: Provenance,
    pub(super) records: u64,
    pub(super) bytes: u64,
    /// By receiving shard: the file, and how many records it has.
    files: BTreeMap<usize, (StagedFile, u64)>,
}

/// The name under which the ledger lists an exchange file among a unit's outputs.
fn sink_name(to: usize) -> String {
    format!("@{}", Shard::Keys(to))
}

fn write(file: &mut StagedFile, frame: &[u8]) -> Result<(), Fault> {
    file.write(&frames::length_of(frame)).and_then(|()| file.write(frame))
}

impl ExchangeWriter {
    pub(super) fn add(
        &mut self,
        app: &AppPlan,
        info: &UnitInfo,
        EncodedFrame { to, records, frame }: EncodedFrame,
    ) -> Result<(), Fault> {
        let (mut file, before) =
            self.files.remove(&to).map_or_else(|| self.begin(app, info, to).map(|file| (file, 0)), Ok)?;
        write(&mut file, &frame)?;
        self.files.insert(to, (file, before + records));
        self.records += records;
        self.bytes += frame.len() as u64;
        Ok(())
    }

    fn begin(&self, app: &AppPlan, info: &UnitInfo, to: usize) -> Result<StagedFile, Fault> {
        let (shard, exchange_point) =
            app.shard().zip(app.exchange_point()).expect("only a shard sends records to other shards");
        let name = info.path.as_ref().map(|path| path.as_os_str().as_bytes().to_vec()).unwrap_or_default();
        let from = Received { shard: shard.to_string(), unit: info.unit, source: info.source.clone(), name };
        let exchange_header = ExchangeHeader {
            from,
            provenance: self.provenance.clone(),
            texts: info.texts.clone(),
            signature: exchange_point.signature.clone(),
        };
        let mut file = StagedFile::create(paths::staged(&app.workplace, info.unit, &sink_name(to), 0))?;
        write(&mut file, &codec::encode(&exchange_header)).map(|()| file)
    }

    /// Ends the files, and returns what each adds to the unit's commit.
    pub(super) fn seal(
        self,
        app: &AppPlan,
        unit: u64,
        SentFiles(counts): &mut SentFiles,
    ) -> Result<Vec<Sealed>, Fault> {
        let Some(from) = app.shard() else { return Ok(Vec::new()) };
        let seal = |(to, (mut file, rows)): (usize, (StagedFile, u64))| {
            write(&mut file, &codec::encode(&None::<ExchangeFrame>))?;
            let SentToShard { total, recent } = &mut counts[to];
            *total += 1;
            recent.push_front((unit, file.bytes()));
            recent.truncate(MAX_WAITING + 1);
            let directory = state_paths::exchange_directory(app.configured_output.as_ref(), Shard::Keys(to))
                .to_string_lossy()
                .into_owned();
            let sink = sink_name(to);
            let name = state_paths::exchange_file_name(from, *total);
            let output =
                Output { sink, directory: Some(directory), file: Some(name), rows, part: 0, sent_as: None, refused: 0 };
            let state_change: Change = connector_state::put(position_key(to), total);
            Ok(Sealed {
                outputs: vec![output],
                state_change: Some(state_change),
                unsynced: Vec::from_iter(file.seal()?),
                ..Sealed::default()
            })
        };
        self.files.into_iter().map(seal).collect()
    }
}
