//! The file in which one unit hands records on to another shard. It is staged, committed and published like any output.
//!
//! Its frames are a cover, a bundle for each batch, and an end.

mod receiver;

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bincode::{Decode, Encode};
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

/// From one shard to another. Past either the first takes no more input.
const MAX_WAITING: usize = 64;
const MAX_WAITING_BYTES: usize = 16 << 20;

/// Where a unit's records have come from, beyond their file.
#[derive(Clone, Default, Encode, Decode)]
pub(super) struct Provenance {
    /// Whose time they move, among the senders of their source. A replay has none.
    pub(super) sender: Option<String>,
    pub(super) replay: Option<Replay>,
}

/// Each shard's files count as a sender's, so that a window waits for the slowest.
pub(super) fn sender(shard: Shard, named: &str) -> String {
    format!("{shard}/{named}")
}

/// Those that are known before their first file, each with its source.
pub(super) fn expected_senders(app: &AppPlan) -> Vec<(Arc<str>, Arc<str>)> {
    let Some(Shard::Keys(_)) = app.shard() else { return Vec::new() };
    let of = |source: &SourcePlan| {
        let name = Arc::<str>::from(&*source.name);
        (0..app.shard_count()).map(move |number| (name.clone(), sender(Shard::Files(number), "").into()))
    };
    app.sources.iter().filter(|source| source.can_spread()).flat_map(of).collect()
}

#[derive(Clone, Encode, Decode)]
pub(super) struct ExchangeHeader {
    pub(super) from: Received,
    pub(super) provenance: Provenance,
    pub(super) texts: FileTexts,
    /// Of the border that has cut its portions.
    pub(super) signature: String,
}

/// With the records' own bytes, which a reject needs.
#[derive(Encode, Decode)]
struct ExchangeFrame {
    rows: ExchangeBatch,
    bytes: Vec<u8>,
    numbers: Vec<u64>,
    lengths: Vec<u32>,
    preamble: Vec<u8>,
}

/// One batch's records for one shard.
pub(super) struct EncodedFrame {
    to: usize,
    pub(super) records: u64,
    pub(super) frame: Vec<u8>,
}

/// Takes the records that go on out of a pass whose chain has run, unless the contexts run here. `record` gives a row's
/// number in its file, and its bytes.
pub(super) fn split_off<'a>(
    app: &AppPlan,
    pass: &mut Pass,
    preamble: &[u8],
    record: impl Fn(usize) -> (u64, Cow<'a, [u8]>),
) -> Option<Vec<EncodedFrame>> {
    let encode = |(to, positions, rows): (usize, Vec<usize>, ExchangeBatch)| {
        let records = Vec::from_iter(positions.into_iter().map(&record));
        let mut bytes = Vec::with_capacity(records.iter().map(|(_, bytes)| bytes.len()).sum());
        records.iter().for_each(|(_, its)| bytes.extend_from_slice(its));
        let (numbers, lengths) = records.iter().map(|(number, bytes)| (*number, bytes.len() as u32)).unzip();
        let frame_content = ExchangeFrame { rows, bytes, numbers, lengths, preamble: preamble.to_vec() };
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

    pub(super) fn next(&mut self) -> Result<Option<(ExchangeBatch, RawRecords)>, Fault> {
        Ok(self.read::<Option<ExchangeFrame>>()?.map(|ExchangeFrame { rows, bytes, numbers, lengths, preamble }| {
            (rows, RawRecords::picked(bytes, numbers, &lengths, preamble))
        }))
    }
}

/// What waits for this shard: each with the name of the shard that it is from, and its number.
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

/// How many handovers a shard has made, for each of those that take them.
pub(super) struct SentFiles(Vec<SentToShard>);

struct SentToShard {
    total: u64,
    /// The units and the sizes of the latest, from the last one back.
    recent: VecDeque<(u64, usize)>,
}

impl SentToShard {
    /// How many may wait when the next is made. One always may, so that both shards have work.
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

    /// Whether the other shards can see every handover so far.
    pub(super) fn are_published(&self, app: &AppPlan) -> bool {
        self.0.iter().enumerate().all(|(to, count)| {
            count
                .recent
                .front()
                .is_none_or(|(unit, _)| !paths::staged(&app.workplace, *unit, &sink_name(to), 0).exists())
        })
    }

    /// Whether no other shard is too far behind. One that takes handovers itself never waits, or it might for itself.
    pub(super) fn have_room(&self, app: &AppPlan) -> bool {
        let Some(from @ Shard::Files(_)) = app.shard() else { return true };
        !self.0.iter().enumerate().any(|(to, count)| {
            let allowance = count.allowance();
            let name = state_paths::exchange_file_name(from, count.total.saturating_sub(allowance as u64));
            let staged = |(unit, _): &(u64, usize)| paths::staged(&app.workplace, *unit, &sink_name(to), 0);
            // In the order in which it is moved.
            count.recent.get(allowance).is_some_and(|its| staged(its).exists())
                || state_paths::exchange_directory(&app.output, Shard::Keys(to)).join(name).exists()
        })
    }
}

/// One unit's handovers, while they are written.
#[derive(Default)]
pub(super) struct ExchangeWriter {
    pub(super) provenance: Provenance,
    pub(super) records: u64,
    pub(super) bytes: u64,
    /// With how many records each has.
    files: BTreeMap<usize, (StagedFile, u64)>,
}

/// What stands for it among a unit's sinks.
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
                spent_spool: None,
            })
        };
        self.files.into_iter().map(seal).collect()
    }
}
