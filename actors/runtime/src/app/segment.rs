//! An entry of `lookups`.

use std::path::PathBuf;

use jiff::tz::TimeZone;
use millrace_config::Node;
use millrace_formats::{Feed, Type};
use millrace_operators::Segment;

use super::source::Setting;

pub(crate) struct SegmentPlan {
    pub(crate) segment: Segment,
    pub(crate) feed: Feed,
    /// Loaded whenever its content has changed.
    pub(crate) file: Option<PathBuf>,
    /// For times without an offset.
    pub(crate) zone: TimeZone,
}

impl SegmentPlan {
    pub(super) fn read(name: &Node, node: &Node, Setting { directory, zone, schemas }: Setting) -> Option<Self> {
        let options = node.fields(&[&["file", "key", "stores"][..], &Feed::PLAIN_OPTIONS].concat())?;
        let file = options.optional("file", |file| file.text().map(|file| directory.join(file)));
        let (name, feed) = (name.name(), Feed::read(options, schemas, directory, zone)?);
        let segment = Segment::read(name?, feed.types().next()?.clone(), options)?;
        Some(Self { segment, feed, file: file?, zone: zone.clone() })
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
        self.segment == other.segment
            && self.feed.is_like(&other.feed)
            && is_same_file
            && (!has_times || self.zone == other.zone)
    }
}
