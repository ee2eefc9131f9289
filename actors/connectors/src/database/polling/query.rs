//! What a polling source asks of its database.

use bytes::Bytes;
use millrace_formats::{Continuation, DecodingConfig, Framed, Framer, MAX_RECORD_BYTES};

use super::PolledQuery;
use super::row_hashes::{Checksum, RowHash};
use crate::database::Database;
use crate::fault::DynError;

/// Rows with the same rising value must go into one unit, which is held in memory. This limits its size.
const MAX_UNIT_BYTES: usize = 1 << 30;
const FRAMED_BYTES: usize = 256 << 10;

pub(crate) trait Polled: Database {
    async fn poll<'a>(&self, options: &'a PolledQuery) -> Result<impl Query + 'a, DynError>;
}

pub(crate) trait Query {
    /// Starts a transaction. Returns the basis: everything that row hashes depend on. Hashes with different bases
    /// cannot be compared.
    async fn begin(&mut self) -> Result<String, DynError>;

    async fn end(&self) -> Result<(), DynError>;

    /// Returns the highest value among the first `rows` rows, and whether that many rows exist.
    async fn page_end(&self, span: Span<'_>, rows: usize) -> Result<Option<(String, bool)>, DynError>;

    /// Whether a row has this value or a higher one.
    async fn has_reached(&self, value: &str) -> Result<bool, DynError>;

    async fn checksum(&self, span: Span<'_>) -> Result<Checksum, DynError>;

    /// The rows in the order of their values.
    async fn page(&self, span: Span<'_>) -> Result<Page, DynError>;

    /// Waits for open transactions that may hold lower values than rows that have committed. That keeps the rows in
    /// order.
    async fn wait_for_writers(&mut self) -> Result<(), DynError>;
}

/// Values of the rising column, as text. A bound that is missing leaves that side open.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub(crate) above: Option<&'a str>,
    pub(crate) up_to: Option<&'a str>,
}

/// Lines of CSV, and the hashes of each.
#[derive(Default)]
pub(crate) struct Page {
    pub(crate) header: Bytes,
    rows: Vec<Bytes>,
    pub(super) hashes: Vec<RowHash>,
    bytes: usize,
}

impl Page {
    pub(crate) fn push(&mut self, line: Bytes, hash: RowHash) -> Result<(), DynError> {
        self.bytes += line.len();
        if self.bytes > MAX_UNIT_BYTES {
            return Err("one unit's rows are past 1 GiB; lower `per_unit`, or choose a column with fewer ties".into());
        }
        self.rows.push(line);
        self.hashes.push(hash);
        Ok(())
    }

    /// Makes records of the rows at the positions that are `wanted`.
    pub(super) fn frame(
        self,
        decoding: &DecodingConfig,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<Framed>, DynError> {
        let mut framer = Framer::new(decoding, MAX_RECORD_BYTES);
        let mut parts = Vec::new();
        let mut bytes = self.header.to_vec();
        for (_, row) in self.rows.into_iter().enumerate().filter(|(position, _)| wanted(*position)) {
            // The framer would not find the end of such a row, and would mistake the lines inside it for rows.
            let is_too_long = row.len() > MAX_RECORD_BYTES;
            bytes.extend_from_slice(if is_too_long { &[] } else { &row });
            if bytes.len() >= FRAMED_BYTES || is_too_long {
                framer.push(&std::mem::take(&mut bytes), Continuation::More, &mut parts)?;
            }
            let why = || format!("the row is past the limit of {} MiB", MAX_RECORD_BYTES >> 20);
            parts.extend(is_too_long.then(|| Framed::refused(row.to_vec(), why())));
        }
        Ok(framer.push(&bytes, Continuation::End, &mut parts).map(|()| parts)?)
    }
}
