//! Tells the errors of one row from those that would meet the next row too.

use tokio_postgres::error::DbError;

/// Classes of SQLSTATE: a trigger's action, a `CASE` without a match, two rows for one key, a value, a constraint, a
/// trigger's change, a routine in another language, a view's check, a row's size, and PL/pgSQL's own.
const ROW_FAULTS: [&str; 10] = ["09", "20", "21", "22", "23", "27", "38", "44", "54000", "P0"];
/// The server's functions behind `RAISE` and a policy's `WITH CHECK`. Its messages are translated, and these names are not.
const JUDGES_OF_ROWS: [&str; 2] = ["exec_stmt_raise", "ExecWithCheckOptions"];
/// Whoever raises these asks for another try: a connection, a rollback, resources, a lock, an operator, the system.
const PASSING_FAULTS: [&str; 6] = ["08", "40", "53", "55P03", "57", "58"];
const EXHAUSTED_SEQUENCE: &str = "2200H";
/// They give the code of a row's fault for a missing partition, and for a database or a table that is at its limit.
const JUDGES_OF_TABLES: [&str; 5] =
    ["ExecFindPartition", "ExecPartitionCheckEmitError", "GetNewTransactionId", "GetNewMultiXactId", "mdextend"];

/// The database's words, if the row is to blame.
pub(super) fn of_row(error: &DbError) -> Option<String> {
    let code = error.code().code();
    let is_among = |classes: &[&str]| classes.iter().any(|class| code.starts_with(class));
    let routine = error.routine().unwrap_or_default();
    let is_of_the_table = code == EXHAUSTED_SEQUENCE || JUDGES_OF_TABLES.contains(&routine);
    if is_of_the_table || is_among(&PASSING_FAULTS) || !(is_among(&ROW_FAULTS) || JUDGES_OF_ROWS.contains(&routine)) {
        return None;
    }
    let column = error.where_().and_then(|place| place.split_once(", column ")?.1.split_once(':'));
    let details = column.map(|(name, _)| format!("column {name}")).or(error.detail().map(str::to_owned));
    Some(format!("{}{}", error.message(), details.map(|details| format!(": {details}")).unwrap_or_default()))
}
