//! What a format implements to write one file or stream.

use std::io::{self, Write};
use std::path::Path;

use arrow_array::ArrayRef;

use crate::{Ends, Malformed};

/// The methods that take `out` append to it.
pub(crate) trait Encoder: Send {
    /// Gives a format that `encloses` its rows the file's header and trailer, and a directory for temporary files.
    fn enclose(&mut self, _ends: Ends, _scratch: &Path) {}

    /// Shows a format that `measures` all rows of the file, before [`Self::begin`].
    fn measure(&mut self, _columns: &[ArrayRef], _rows: &[usize]) {}

    /// Writes what comes before the first row.
    fn begin(&mut self, _out: &mut Vec<u8>) {}

    /// Writes these rows, of which none is [unwritable](Self::unwritable).
    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>);

    /// Writes one row that stands alone.
    fn encode_message(&mut self, columns: &[ArrayRef], row: usize, out: &mut Vec<u8>) {
        self.encode(columns, &[row], out);
    }

    /// Writes what comes after the last row.
    fn finish(&mut self, _out: &mut Vec<u8>) {}

    /// Writes what the encoder has kept in temporary files, after [`Self::finish`].
    fn write_kept(&mut self, _out: &mut (dyn Write + Send)) -> io::Result<()> {
        Ok(())
    }

    /// The rows that the format cannot hold, in order. It is called only if the format's capabilities say
    /// `can_refuse_rows`.
    fn unwritable(&self, _columns: &[ArrayRef], _rows: &[usize]) -> Vec<Malformed> {
        Vec::new()
    }
}
