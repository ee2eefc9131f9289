use std::sync::Arc;

use arrow_array::builder::StringViewBuilder;
use arrow_array::cast::AsArray;
use arrow_array::*;
use arrow_buffer::{Buffer, OffsetBuffer};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_schema::Field;

use crate::tests::{assert_says, decoding, fixture, read};
use crate::{BatchReader, Compression};

const SOURCE: &str = "format: arrow\nschema: [note: text]";

fn stream(column: &ArrayRef, batches: usize, compression: Option<CompressionType>) -> Vec<u8> {
    let table = RecordBatch::try_from_iter([("note", column.clone())]).unwrap();
    let options = IpcWriteOptions::default().try_with_compression(compression).unwrap();
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), &table.schema(), options).unwrap();
    (0..batches).for_each(|_| writer.write(&table).unwrap());
    writer.into_inner().unwrap()
}

/// Columns of so many rows that share this one text, in each Arrow encoding that stores it once.
fn sharing(text: &str, rows: usize) -> [ArrayRef; 3] {
    let one = Arc::new(StringArray::from(vec![text]));
    let mut views = StringViewBuilder::new();
    let block = views.append_block(Buffer::from(text.as_bytes()));
    (0..rows).for_each(|_| views.try_append_view(block, 0, text.len() as u32).unwrap());
    [
        Arc::new(RunArray::try_new(&Int32Array::from(vec![rows as i32]), &*one).unwrap()),
        Arc::new(DictionaryArray::new(Int8Array::from(vec![0; rows]), one)),
        Arc::new(views.finish()),
    ]
}

fn as_one_list(elements: ArrayRef) -> ArrayRef {
    let field = Arc::new(Field::new("item", elements.data_type().clone(), true));
    Arc::new(ListArray::new(field, OffsetBuffer::from_lengths([elements.len()]), elements, None))
}

#[test]
fn shared_values_count_as_what_they_expand_to() {
    const REFUSED: &str = "the input expands past the limit of 500 times its size";
    let text = "x".repeat(100_000);
    let columns = sharing(&text, 2000);
    for column in &columns {
        assert_eq!(read(SOURCE, stream(column, 1, None)), REFUSED);
    }
    // The library checks these views although no row has them.
    let unused: ArrayRef = Arc::new(DictionaryArray::new(Int8Array::from(vec![0]), columns[2].clone()));
    assert_eq!(read(SOURCE, stream(&unused, 1, None)), REFUSED);
    for column in sharing(&text, 100) {
        let said = read(SOURCE, stream(&as_one_list(column), 1, None));
        assert_eq!(said, "row 1 starts a record past the limit of 4 MiB");
    }
    let packed: ArrayRef = Arc::new(StringArray::from(vec!["x".repeat(1 << 20); 70]));
    assert_eq!(read(SOURCE, stream(&packed, 1, Some(CompressionType::ZSTD))), REFUSED);
}

#[test]
fn a_batch_is_cut_by_the_size_of_its_expanded_rows() {
    let text = "x".repeat(100_000);
    let decoding = decoding(SOURCE).unwrap();
    for column in sharing(&text, 100) {
        let input = stream(&column, 1, None);
        let mut reader = BatchReader::new(&input[..], Compression::None, &decoding).unwrap();
        let batches = Vec::from_iter(std::iter::from_fn(|| reader.next_batch().unwrap()));
        assert_eq!(Vec::from_iter(batches.iter().map(|batch| batch.raw.rows())), [42, 42, 16]);
        let mut notes = batches.iter().flat_map(|batch| batch.types[0].columns[0].as_string_view());
        assert!(notes.all(|note| note == Some(text.as_str())));
    }
}

#[test]
fn a_stream_may_end_by_closing_and_a_file_may_not() {
    const END: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
    let whole = stream(&sharing("a", 2)[1], 2, None);
    let closed = whole.strip_suffix(&END).unwrap();
    assert_eq!(read(SOURCE, closed), "a\na\na\na");
    assert_says(&read(SOURCE, &closed[..closed.len() - 1]), "cut short");
    assert_says(&read(SOURCE, &whole[..closed.len() + 4]), "cut short");

    let file = fixture("table.arrow");
    let end = file.windows(END.len()).rposition(|bytes| bytes == END).unwrap();
    assert_says(&read(SOURCE, &file[..end]), "cut short");
}
