//! Every format that an app file can name. A new format needs one line here for each direction that it supports.

use millrace_config::Registry;

use crate::input::format::InputEntry;
use crate::output::format::OutputEntry;
use crate::{arrow, avro, ber, csv, custom, fix, fixed, json, name_value, parquet, xlsx, xml};

#[rustfmt::skip]
pub(crate) static INPUT_FORMATS: Registry<InputEntry> = Registry::new("format", &[
    csv::INPUT,
    fixed::FIXED_INPUT,
    fixed::BINARY_INPUT,
    ber::INPUT,
    json::LINES_INPUT,
    json::DOCUMENT_INPUT,
    xml::INPUT,
    name_value::INPUT,
    fix::INPUT,
    fixed::LINE_INPUT,
    fixed::BLOCK_INPUT,
    arrow::INPUT,
    arrow::PARQUET_INPUT,
    avro::INPUT,
    xlsx::INPUT,
    custom::INPUT,
]);

#[rustfmt::skip]
pub(crate) static OUTPUT_FORMATS: Registry<OutputEntry> = Registry::new("format", &[
    csv::OUTPUT,
    fixed::FIXED_OUTPUT,
    json::LINES_OUTPUT,
    name_value::OUTPUT,
    fix::OUTPUT,
    fixed::LINE_OUTPUT,
    fixed::BLOCK_OUTPUT,
    arrow::OUTPUT,
    parquet::OUTPUT,
    avro::OUTPUT,
    ber::OUTPUT,
    xml::OUTPUT,
    xlsx::OUTPUT,
]);
