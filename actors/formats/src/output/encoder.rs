//! What a format implements to write one file or stream.

use arrow_array::ArrayRef;

use crate::Malformed;

/// Each method appends to `out`, and does no I/O.
pub(crate) trait Encoder: Send {
    /// Writes what comes before the first row.
    fn begin(&mut self, _out: &mut Vec<u8>) {}

    /// Writes these rows, of which none is [unwritable](Self::unwritable).
    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>);

    /// Writes what comes after the last row.
    fn finish(&mut self, _out: &mut Vec<u8>) {}

    /// The rows that the format cannot hold, in order. It is called only if the format's capabilities say
    /// `can_refuse_rows`.
    fn unwritable(&self, _columns: &[ArrayRef], _rows: &[usize]) -> Vec<Malformed> {
        Vec::new()
    }
}
