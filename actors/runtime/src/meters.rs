//! The values of an app's `meter` steps. They commit with their units, so a record counts once.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, StoreError};
use millrace_connectors::connector_state;
use millrace_operators::{Meter, MeterKind, Reading};

/// The limit for one meter. Further series are counted together, with `OTHERS` as the value of each label.
const MAX_SERIES: usize = 1000;
const OTHERS: &str = "(others)";

#[derive(PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) struct Series {
    /// The meter's [`identity`]. A meter whose identity changes starts again from zero.
    meter: String,
    labels: Vec<String>,
}

#[derive(Encode, Decode)]
pub(crate) struct SeriesValue(Series, f64);

impl SeriesValue {
    pub(crate) fn to_change(&self) -> Change {
        connector_state::put(connector_state::series(&self.0.meter, &self.0.labels), self)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Meters(BTreeMap<String, BTreeMap<Vec<String>, f64>>);

/// The meter's name, function and labels. It is stored, so its wording must not change.
fn identity(Meter { name, kind, labels, .. }: &Meter) -> String {
    let function = match kind {
        MeterKind::Count => "count",
        MeterKind::Sum => "sum",
        MeterKind::Last => "last",
    };
    format!("{name} {function} by {}", labels.join(" "))
}

impl Meters {
    pub(crate) fn load(store: &AppStore) -> Result<Self, StoreError> {
        let mut meters = Self::default();
        meters.extend(store.notes(connector_state::METERS)?.into_iter().map(|(_, series_value)| series_value));
        Ok(meters)
    }

    pub(crate) fn extend(&mut self, samples: impl IntoIterator<Item = SeriesValue>) {
        for SeriesValue(Series { meter, labels }, value) in samples {
            self.0.entry(meter).or_default().insert(labels, value);
        }
    }

    /// Returns the series that has changed.
    pub(crate) fn add(&mut self, meters: &[Meter], Reading { meter, mut labels, value }: Reading) -> Series {
        let kind = meters[meter].kind;
        let meter = identity(&meters[meter]);
        let series = self.0.entry(meter.clone()).or_default();
        if series.len() >= MAX_SERIES && !series.contains_key(&labels) {
            labels.fill(OTHERS.to_owned());
        }
        let held = series.entry(labels.clone()).or_default();
        *held = if kind == MeterKind::Last { value } else { *held + value };
        Series { meter, labels }
    }

    pub(crate) fn series_value(&self, series: Series) -> SeriesValue {
        let value = self.0[&series.meter][&series.labels];
        SeriesValue(series, value)
    }

    /// The labels and the value of each of the meter's series. A meter without labels has its single series from the
    /// start.
    pub(crate) fn of(&self, meter: &Meter) -> Vec<(Vec<String>, f64)> {
        match self.0.get(&identity(meter)) {
            Some(series) => series.clone().into_iter().collect(),
            None if meter.labels.is_empty() => vec![(Vec::new(), 0.0)],
            None => Vec::new(),
        }
    }
}
