//! Tries every connection and right that an app needs, for `check --connect`.

use std::path::Path;

use millrace_connectors::api::{AppView, Probe};

use super::AppPlan;

type Attempt<'a> = Box<dyn FnOnce() -> Vec<Probe> + Send + 'a>;

impl AppPlan {
    /// Each probe comes with the part of the app that it is for. They run side by side, since each may wait for a timeout.
    pub fn probe(&self) -> Vec<(String, Probe)> {
        let mut attempts = Vec::<(String, Attempt)>::new();
        for source in &self.sources {
            attempts.push((format!("source {}", source.name), Box::new(|| source.config.probe(self, source))));
        }
        for (segment, query) in self.segments.iter().filter_map(|it| Some((it.name(), it.query.as_ref()?))) {
            attempts.push((format!("lookup {segment}"), Box::new(|| vec![query.config.probe()])));
        }
        for table in self.graph.remote_tables() {
            let probe = || Probe { place: table.place(), outcome: table.probe().map(|()| "the query runs".into()) };
            attempts.push(("step query".into(), Box::new(move || vec![probe()])));
        }
        for sink in &self.sinks {
            let probe = || Vec::from_iter(sink.config.probe(self, sink));
            attempts.push((format!("sink {}", sink.name), Box::new(probe)));
        }
        let output: &Path = self.output();
        attempts.push(("output".into(), Box::new(|| vec![Probe::of_directory(output, true)])));
        attempts.extend(self.history.as_ref().map(|it| ("history".into(), Box::new(|| vec![it.probe()]) as Attempt)));
        attempts.extend(self.alerts.as_ref().map(|it| ("alerts".into(), Box::new(|| vec![it.probe()]) as Attempt)));
        std::thread::scope(|scope| {
            let running = Vec::from_iter(attempts.into_iter().map(|(part, attempt)| (part, scope.spawn(attempt))));
            let mut probes = Vec::new();
            for (part, thread) in running {
                let found = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                probes.extend(found.into_iter().map(|probe| (part.clone(), probe)));
            }
            probes
        })
    }
}
