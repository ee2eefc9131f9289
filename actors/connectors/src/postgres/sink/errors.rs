//! Decides whether an error is the fault of one row, an outage, or a refusal of the whole load.

use std::error::Error;
use std::io::{self, ErrorKind};

use tokio_postgres::error::{DbError, SqlState};

use crate::net::{causes, is_unreachable};

/// SQLSTATE classes that one row can cause: triggered action, `CASE` without a match, cardinality, bad data,
/// constraint, triggered change, external routine, a view's check option, row too large, and PL/pgSQL errors.
const ROW_CLASSES: [&str; 10] = ["09", "20", "21", "22", "23", "27", "38", "44", "54000", "P0"];
/// The server functions behind `RAISE` and a policy's `WITH CHECK`. Their names are used because messages are
/// translated.
const ROW_ROUTINES: [&str; 2] = ["exec_stmt_raise", "ExecWithCheckOptions"];
/// SQLSTATE classes that a retry may cure: connection, rollback, resources, lock timeout, operator intervention, and
/// system error.
const TRANSIENT_CLASSES: [&str; 6] = ["08", "40", "53", "55P03", "57", "58"];
const EXHAUSTED_SEQUENCE: &str = "2200H";
/// These server functions use a row's error code for a problem of the table: a missing partition, or a database or
/// table at its limit.
const TABLE_ROUTINES: [&str; 5] =
    ["ExecFindPartition", "ExecPartitionCheckEmitError", "GetNewTransactionId", "GetNewMultiXactId", "mdextend"];

/// Returns the database's message, if one row has caused the error.
pub(super) fn of_row(error: &DbError) -> Option<String> {
    let code = error.code().code();
    let is_among = |classes: &[&str]| classes.iter().any(|class| code.starts_with(class));
    let routine = error.routine().unwrap_or_default();
    let is_of_the_table = code == EXHAUSTED_SEQUENCE || TABLE_ROUTINES.contains(&routine);
    if is_of_the_table || is_among(&TRANSIENT_CLASSES) || !(is_among(&ROW_CLASSES) || ROW_ROUTINES.contains(&routine)) {
        return None;
    }
    let column = error.where_().and_then(|place| place.split_once(", column ")?.1.split_once(':'));
    let details = column.map(|(name, _)| format!("column {name}")).or(error.detail().map(str::to_owned));
    Some(format!("{}{}", error.message(), details.map(|details| format!(": {details}")).unwrap_or_default()))
}

pub(super) fn is_outage(error: &(dyn Error + 'static)) -> bool {
    let Some(of_client) = error.downcast_ref::<tokio_postgres::Error>() else { return is_unreachable(error) };
    let is_transient = |state: &SqlState| {
        // A server that takes no writes is a standby, in the middle of a failover.
        *state == SqlState::READ_ONLY_SQL_TRANSACTION
            || TRANSIENT_CLASSES.iter().any(|class| state.code().starts_with(class))
    };
    let finds_no_server = |cause: &io::Error| match cause.kind() {
        // A server that stops deletes its Unix socket.
        ErrorKind::NotFound => true,
        // The client's own error if `target_session_attrs=read-write` finds only standbys.
        ErrorKind::PermissionDenied => cause.raw_os_error().is_none(),
        _ => false,
    };
    of_client.is_closed()
        || of_client.code().is_some_and(is_transient)
        || is_unreachable(error)
        || causes(error).any(|cause| cause.downcast_ref().is_some_and(finds_no_server))
}

#[cfg(test)]
mod tests {
    use crate::net::block_on;

    #[test]
    fn a_missing_unix_socket_is_an_outage_but_a_missing_local_file_is_not() {
        let empty = tempfile::tempdir().unwrap();
        let mut config = tokio_postgres::Config::new();
        config.host_path(empty.path()).user("loader");
        let error = block_on(async { Ok(config.connect(tokio_postgres::NoTls).await.map(drop)?) }).unwrap_err();
        assert!(super::is_outage(&*error), "{error}");
        assert!(!super::is_outage(&std::fs::read(empty.path().join("staged")).unwrap_err()));
    }
}
