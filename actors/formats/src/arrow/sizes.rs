//! Measures rows as if they shared no values through dictionaries, views or runs.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::ByteArrayType;
use arrow_array::{
    Array, GenericByteArray, GenericListArray, GenericListViewArray, OffsetSizeTrait, RecordBatch,
    downcast_dictionary_array, downcast_run_array,
};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;

use crate::MAX_RECORD_BYTES;

/// Returns the size of a row in bytes, which is at least 1. It may stop counting past [`MAX_RECORD_BYTES`].
pub(super) type Sizer<'a> = Box<dyn Fn(usize) -> usize + 'a>;

pub(super) fn of_rows(table: &RecordBatch) -> Sizer<'_> {
    let columns = Vec::from_iter(table.columns().iter().map(|column| of_values(column)));
    Box::new(move |row| total(columns.iter().map(|column| column(row))))
}

fn total(sizes: impl Iterator<Item = usize>) -> usize {
    let mut total = 1;
    for size in sizes {
        total += size;
        if total > MAX_RECORD_BYTES {
            break;
        }
    }
    total
}

fn of_values(array: &dyn Array) -> Sizer<'_> {
    let size: Sizer = match array.data_type() {
        DataType::Utf8 => of_bytes(array.as_string::<i32>()),
        DataType::LargeUtf8 => of_bytes(array.as_string::<i64>()),
        DataType::Binary => of_bytes(array.as_binary::<i32>()),
        DataType::LargeBinary => of_bytes(array.as_binary::<i64>()),
        DataType::Utf8View => of_views(array.as_string_view().views()),
        DataType::BinaryView => of_views(array.as_binary_view().views()),
        DataType::FixedSizeBinary(width) => Box::new(|_| 1 + width.as_usize()),
        DataType::List(_) => of_lists(array.as_list::<i32>()),
        DataType::LargeList(_) => of_lists(array.as_list::<i64>()),
        DataType::ListView(_) => of_list_views(array.as_list_view::<i32>()),
        DataType::LargeListView(_) => of_list_views(array.as_list_view::<i64>()),
        DataType::FixedSizeList(_, length) => {
            let length = length.as_usize();
            of_elements(array.as_fixed_size_list().values(), move |row| row * length..(row + 1) * length)
        }
        DataType::Map(..) => {
            let offsets = array.as_map().value_offsets();
            of_elements(array.as_map().entries(), |row| offsets[row].as_usize()..offsets[row + 1].as_usize())
        }
        // A printed struct or union includes the names of its members.
        DataType::Struct(fields) => {
            let members = Vec::from_iter(array.as_struct().columns().iter().map(|member| of_values(member)));
            Box::new(move |row| total(fields.iter().zip(&members).map(|(field, size)| field.name().len() + size(row))))
        }
        DataType::Union(fields, _) => {
            let union = array.as_union();
            let members =
                Vec::from_iter(fields.iter().map(|(id, field)| (id, field.name(), of_values(union.child(id)))));
            Box::new(move |row| {
                let member = members.iter().find(|(id, ..)| *id == union.type_id(row));
                member.map_or(1, |(_, name, size)| name.len() + size(union.value_offset(row)))
            })
        }
        DataType::Dictionary(..) => downcast_dictionary_array!(
            array => {
                let values = of_values(array.values());
                Box::new(move |row| array.key(row).map_or(1, &values))
            },
            _ => unreachable!("the array is a dictionary")
        ),
        DataType::RunEndEncoded(..) => downcast_run_array!(
            array => {
                let values = of_values(array.values());
                Box::new(move |row| values(array.get_physical_index(row)))
            },
            _ => unreachable!("the array is run-end encoded")
        ),
        other => {
            let width = other.primitive_width().unwrap_or(1);
            return Box::new(move |_| width);
        }
    };
    match array.nulls() {
        Some(nulls) => Box::new(move |row| if nulls.is_null(row) { 1 } else { size(row) }),
        None => size,
    }
}

fn of_bytes<T: ByteArrayType>(array: &GenericByteArray<T>) -> Sizer<'_> {
    Box::new(|row| 1 + array.value_length(row).as_usize())
}

/// A view starts with its length.
fn of_views(views: &[u128]) -> Sizer<'_> {
    Box::new(|row| 1 + views[row] as u32 as usize)
}

fn of_lists<O: OffsetSizeTrait>(lists: &GenericListArray<O>) -> Sizer<'_> {
    let offsets = lists.value_offsets();
    of_elements(lists.values(), |row| offsets[row].as_usize()..offsets[row + 1].as_usize())
}

fn of_list_views<O: OffsetSizeTrait>(lists: &GenericListViewArray<O>) -> Sizer<'_> {
    of_elements(lists.values(), |row| {
        let start = lists.value_offset(row).as_usize();
        start..start + lists.value_size(row).as_usize()
    })
}

fn of_elements<'a>(elements: &'a dyn Array, range: impl Fn(usize) -> Range<usize> + 'a) -> Sizer<'a> {
    let element = of_values(elements);
    Box::new(move |row| total(range(row).map(&element)))
}
