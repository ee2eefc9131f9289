//! Routes that show what a server is doing now: graphs, sample rows, history and the log.

use actix_web::web::{Data, Json, Path};
use millrace_runtime::{HistoryPoint, Outline, Server, StreamSample};

use super::Problem;
use crate::logging::recent::{self, LogLine};

pub(super) async fn graph(server: Data<Server>, app: Path<String>) -> Result<Json<Outline>, Problem> {
    Ok(Json(server.outline(&app)?))
}

pub(super) async fn sample(server: Data<Server>, path: Path<(String, String)>) -> Result<Json<StreamSample>, Problem> {
    Ok(Json(server.sample(&path.0, &path.1)?))
}

pub(super) async fn history(server: Data<Server>, app: Path<String>) -> Result<Json<Vec<HistoryPoint>>, Problem> {
    Ok(Json(server.history(&app)?))
}

pub(super) async fn logs() -> Json<Vec<LogLine>> {
    Json(recent::lines())
}
