//! Decides whether an error is the fault of one row, an outage, or neither.

use crate::fault::DynError;
use crate::net::is_unreachable;

use super::dialect::Dialect;

/// SQLSTATE classes that one row can cause: cardinality, bad data, constraint, triggered change, a view's check option,
/// and errors that a trigger raises.
const ROW_CLASSES: [&str; 7] = ["21000", "22", "23", "27", "44", "45", "P0"];
/// Connection, a standby that takes no writes, rollback, resources, operator intervention, and time limit.
const TRANSIENT_CLASSES: [&str; 6] = ["08", "25006", "40", "53", "57", "HYT"];
/// These drivers report much under a general state. MySQL: too many connections, shutdown, lock wait, read only, killed,
/// and no connection. Oracle: deadlock, starting or stopping, connection lost, and no listener.
const TRANSIENT_NUMBERS: [i32; 19] =
    [1040, 1053, 1205, 1290, 1927, 2002, 2003, 2006, 2013, 60, 1033, 1034, 1089, 3113, 3114, 3135, 12170, 12514, 12541];

#[derive(Debug, thiserror::Error)]
#[error("{message} (SQLSTATE {state})")]
pub(super) struct SqlError {
    pub(super) state: String,
    number: i32,
    pub(super) message: String,
}

impl SqlError {
    /// Any other error stays as it is.
    pub(super) fn from_driver(error: DynError, password: &str) -> DynError {
        let Some(odbc_api::Error::Diagnostics { record, .. }) = error.downcast_ref() else { return error };
        let text = String::from_utf16_lossy(&record.message);
        let text = if password.len() > 3 { text.replace(password, "***") } else { text };
        // Each layer puts its name in front, in brackets.
        let mut message = text.trim_matches(['\0', ' ', '\n']);
        while let Some((_, rest)) = message.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            message = rest.trim_start();
        }
        let help =
            if message.starts_with("Can't open lib") { "; `odbcinst -q -d` lists the names for Driver=" } else { "" };
        let message = [message.split(";\nError while").next().unwrap_or_default(), help].concat();
        Self { state: String::from_utf8_lossy(&record.state.0).into(), number: record.native_error, message }.into()
    }

    pub(super) fn of(error: &DynError) -> Option<&Self> {
        error.downcast_ref()
    }

    fn is_among(&self, classes: &[&str]) -> bool {
        classes.iter().any(|class| self.state.starts_with(class))
    }

    pub(super) fn is_of_row(&self, dialect: Dialect) -> bool {
        match (dialect, self.number) {
            // Truncated data, a wrong value, and a failed check.
            (Dialect::MySql, 1265 | 1366 | 3819 | 4025) => true,
            // Unique, NULL, precision, number, check, parent key, length, and errors that a trigger raises.
            (Dialect::Oracle, 1 | 1400 | 1407 | 1438 | 1722 | 2290 | 2291 | 12899 | 20000..=20999) => true,
            // An exhausted sequence and a missing partition have a row's state, but are the table's fault.
            _ if self.state == "2200H" || self.message.contains("no partition of relation") => false,
            _ => self.is_among(&ROW_CLASSES),
        }
    }

    pub(super) fn lacks_character(&self) -> bool {
        self.state == "22P05" || self.state == "HY000" && matches!(self.number, 1267 | 1270 | 1271 | 3988)
    }
}

pub(super) fn is_outage(error: &DynError) -> bool {
    let is_transient =
        |error: &SqlError| error.is_among(&TRANSIENT_CLASSES) || TRANSIENT_NUMBERS.contains(&error.number);
    SqlError::of(error).map_or_else(|| is_unreachable(&**error), is_transient)
}
