//! The staged rows of a sink, and the columns that go with each message.

use std::io::{self, BufRead};

use millrace_config::{Fields, Kind, Node, Opt, all};
use millrace_formats::{Schema, Type};

use crate::api::{SinkSpec, next_message};

pub(crate) const HEADERS: Opt =
    Opt::new("headers", Kind::Named(&Kind::Text), "For each header of a message, the column with its value.");

/// The next row as it was staged, without its line end.
pub(crate) fn next_row(file: &mut impl BufRead, sink: &SinkSpec) -> io::Result<Option<Vec<u8>>> {
    let mut row = next_message(file)?;
    row.iter_mut().for_each(|row| _ = row.pop_if(|last| *last == b'\n' && sink.format.has_lines()));
    Ok(row)
}

#[derive(Clone, PartialEq)]
pub(crate) struct Columns {
    /// The key's, if there is one, and then those of the headers.
    pub(crate) positions: Vec<usize>,
    names: Vec<String>,
}

pub(crate) struct Message<'a> {
    pub(crate) key: Option<Vec<u8>>,
    /// Without those that are NULL.
    pub(crate) headers: Vec<(&'a str, Vec<u8>)>,
    pub(crate) content: &'a [u8],
}

impl Columns {
    pub(crate) fn read(options: Fields, key: Opt, schema: &Schema) -> Option<Self> {
        let key = options.optional(key, |column| schema.read_field(column));
        let header = |(name, column): &(Node, Node)| name.string().zip(schema.read_field(column));
        let headers = options.or(HEADERS, Vec::new(), |headers| all(headers.entries()?.iter().map(header)))?;
        let (names, of_headers): (_, Vec<_>) = headers.into_iter().unzip();
        Some(Self { positions: key?.into_iter().chain(of_headers).collect(), names })
    }

    pub(crate) fn has_key(&self) -> bool {
        self.positions.len() > self.names.len()
    }

    pub(crate) fn message<'a>(&'a self, row: &'a [u8], sink: &SinkSpec) -> Result<Message<'a>, &'static str> {
        let (values, content) = sink.split_message(row).ok_or("the staged row is damaged")?;
        let bytes = |(value, at): (Option<String>, &usize)| match sink.schema.fields[*at].ty {
            Type::Bytes => hex::decode(value?).ok(),
            _ => value.map(String::into_bytes),
        };
        let mut values = values.into_iter().zip(&self.positions).map(bytes);
        let key = if self.has_key() { values.next().flatten() } else { None };
        let headers = self.names.iter().zip(values).filter_map(|(name, value)| Some((&**name, value?))).collect();
        Ok(Message { key, headers, content })
    }
}
