//! What a format implements to read one file or stream.

use std::any::Any;

use arrow_array::ArrayRef;

use super::editing::FieldEditError;
use super::margins::MarginLine;
use super::row_errors::RowErrors;
use crate::{InputError, RawRecords};

pub(crate) type BatchState = Box<dyn Any + Send>;

/// Decodes one file or stream, in two steps for each batch: [`Self::frame`] finds the records, and [`Self::columns`]
/// parses their fields. It does no I/O.
pub(crate) trait Decoder {
    /// Removes up to a batch of whole records from the front of `input`. `None` asks for more input or, with `is_last`,
    /// means that the file is done.
    ///
    /// A format that starts reading at the end of its file can leave `input` alone until `is_last`. It must then set
    /// its own limit on the size of `input`.
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, InputError>;

    /// Parses these `rows` of the last batch as the record type at this position of the decoding config. An error is
    /// added under the record's position in `rows`.
    fn columns(
        &mut self,
        record_type: usize,
        raw: &RawRecords,
        rows: &[usize],
        errors: &mut RowErrors,
    ) -> Vec<ArrayRef>;

    /// Makes records that were framed earlier the last batch, as if [`Self::frame`] had returned them.
    fn load_batch(&mut self, _: &mut RawRecords) -> Result<(), InputError> {
        Ok(())
    }

    /// Gives up what a new decoder must be [given](Self::import_batch) to parse the last batch in this one's place.
    /// `None` if no other decoder can.
    fn export_batch(&mut self) -> Option<BatchState> {
        Some(Box::new(()))
    }

    fn import_batch(&mut self, _: BatchState) {}

    /// What the decoder has learnt from the whole of the last batch, and needs to read some of its records again.
    fn take_preamble(&mut self) -> Option<Vec<u8>> {
        None
    }

    /// The only record of the last batch, with a new value in one field of this record type.
    fn with_field(
        &self,
        _: &RawRecords,
        _record_type: usize,
        _field: usize,
        _: &str,
    ) -> Result<Vec<u8>, FieldEditError> {
        Err(FieldEditError::Unsupported)
    }

    /// Whether a quote can make a record continue on the next line.
    fn has_quotes(&self) -> bool {
        false
    }

    /// Where the second record of this input starts, if the format can tell without reading the first.
    fn next_start(&self, _: &[u8]) -> Option<usize> {
        None
    }

    /// The file without its records, as one record. It is complete once the file is done.
    fn envelope(&self) -> &[u8] {
        &[]
    }

    /// The lines that the decoder has skipped in its search for the header.
    fn titles(&self) -> &[MarginLine] {
        &[]
    }

    /// How many elements the decoder has skipped because the grammar does not have them.
    fn unknown_tags(&self) -> u64 {
        0
    }
}
