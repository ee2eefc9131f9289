//! Loading and reading segments.

use std::fs::File;
use std::sync::Arc;

use super::Server;
use crate::lookup_manager::{Entry, Export, Load, Loaded, LookupError, Rows, SegmentStatus};
use crate::observe::alerts::{Incident, Incidents};
use crate::plan::AppPlan;

impl Server {
    pub fn report_loads_to(&self, app: &AppPlan, incidents: &Incidents) {
        let incidents = incidents.clone();
        let alert = move |segment: &str, text| incidents.raise(Incident::LookupChangesUndone, segment, text);
        self.catalog.report_to(app, &(Arc::new(alert) as _));
    }

    pub fn segments(&self) -> Vec<SegmentStatus> {
        self.catalog.statuses().collect()
    }

    /// The segment's status and its history.
    pub fn segment(&self, segment: &str) -> Result<SegmentStatus, LookupError> {
        self.catalog.status_with_history(segment)
    }

    /// An empty file for [`Rows::uploaded`]. It has no name, so a crash cannot leave it behind.
    pub fn upload(&self, segment: &str) -> Result<File, LookupError> {
        self.catalog.check_segment(segment)?;
        tempfile::tempfile_in(&self.state)
            .map_err(|error| LookupError::Unavailable(format!("cannot store the body: {error}")))
    }

    /// Reads what the segment's own file or query has now.
    pub async fn read_source(&self, segment: &str) -> Result<Rows, LookupError> {
        self.catalog.read_source(segment, &self.state).await
    }

    /// Answers for each segment, once the new versions are durable and every unit begun later will see them.
    pub async fn load(&self, load: Load) -> Result<Vec<Loaded>, LookupError> {
        let is_real = !load.dry_run;
        let loaded = self.lookup_client.clone().load(load).await?;
        if let Some(shared) = self.catalog.shared.as_ref().filter(|_| is_real) {
            let late = shared.spread().await.join(", ");
            if !late.is_empty() {
                return Err(LookupError::Unavailable(format!(
                    "the load is made, but these nodes do not have it yet: {late}"
                )));
            }
        }
        Ok(loaded)
    }

    /// Reads the disk, so it may block.
    pub fn look_up(&self, segment: &str, store: &str, key: &[String], at: Option<&str>) -> Result<Entry, LookupError> {
        self.catalog.get(segment, store, key, at)
    }

    /// Exports this version, or by default the current one.
    pub fn export(&self, segment: &str, version: Option<u64>) -> Result<Export, LookupError> {
        self.catalog.export(segment, version)
    }
}
