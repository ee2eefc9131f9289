//! An entry of `lookups`.

use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use millrace_config::Node;
use millrace_formats::{Format, Type};
use millrace_operators::Segment;

pub(crate) struct SegmentPlan {
    pub(crate) segment: Segment,
    pub(crate) format: Format,
    /// Loaded whenever its content has changed.
    pub(crate) file: Option<PathBuf>,
    /// For times without an offset.
    pub(crate) zone: TimeZone,
}

impl SegmentPlan {
    pub(super) fn read(name: &Node, node: &Node, directory: &Path, zone: &TimeZone) -> Option<Self> {
        let options = node.fields(&["file", "format", "key", "schema", "stores"])?;
        let format = options.or("format", Format::default(), Format::read);
        let file = options.optional("file", |file| file.text().map(|file| directory.join(file)));
        let segment = Segment::read(name.name()?, options)?;
        Some(Self { segment, format: format?, file: file?, zone: zone.clone() })
    }

    pub(crate) fn name(&self) -> &str {
        &self.segment.definition.name
    }

    /// Whether two apps that declare this segment can share it.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let has_times = self.segment.schema.fields.iter().any(|field| field.ty == Type::Timestamp);
        let is_same_file = match (&self.file, &other.file) {
            (Some(mine), Some(its)) => super::same_path(mine, its),
            (mine, its) => mine == its,
        };
        (&self.segment, &self.format) == (&other.segment, &other.format)
            && is_same_file
            && (!has_times || self.zone == other.zone)
    }
}
