//! `/metrics`.

use std::time::Duration;

use actix_web::{HttpResponse, web};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use millrace_cluster::Node;
use millrace_runtime::Server;

use super::access::Clearance;
use crate::failure::Failure;

const BUCKET_SECONDS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];
/// Samples pile up in memory until upkeep or a scrape folds them into their buckets.
const UPKEEP_PERIOD: Duration = Duration::from_secs(5);

pub(super) fn install_histograms() -> Result<PrometheusHandle, Failure> {
    let recorder = PrometheusBuilder::new().set_buckets(&BUCKET_SECONDS).and_then(PrometheusBuilder::install_recorder);
    let histograms = recorder.map_err(Failure::cannot("set up metrics"))?;
    let kept = histograms.clone();
    actix::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_PERIOD).await;
            kept.run_upkeep();
        }
    });
    Ok(histograms)
}

pub(super) async fn render(
    server: web::Data<Server>,
    node: Option<web::Data<Node>>,
    histograms: web::Data<PrometheusHandle>,
    clearance: web::ReqData<Clearance>,
) -> HttpResponse {
    // A new recorder for each scrape, so that what a reload has removed leaves no series behind.
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        node.as_ref().map_or_else(|| server.record_metrics(), |node| node.record_metrics());
        if clearance.sees_data() {
            node.as_ref().map_or_else(|| server.record_meters(), |node| node.record_meters());
        }
    });
    let text = recorder.handle().render() + &histograms.render();
    HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text)
}
