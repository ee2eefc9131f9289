//! What the sinks for TCP, UDP and standard output share.

use std::io::{self, BufRead, ErrorKind};

use crate::api::{PublishError, Staged};
use crate::net::is_unreachable;

/// Sends the files in order, except those that an earlier attempt has sent completely.
pub(super) fn send_each(
    files: &mut [Staged],
    mut send: impl FnMut(&mut dyn BufRead) -> io::Result<()>,
) -> io::Result<()> {
    for staged in files.iter_mut().filter(|staged| staged.delivered() == 0) {
        send(&mut staged.open()?)?;
        staged.record_delivered(1)?;
    }
    Ok(())
}

pub(super) fn classify(error: io::Error) -> PublishError {
    PublishError::new(is_unreachable(&error), error.into())
}

pub(super) fn no_address() -> io::Error {
    io::Error::new(ErrorKind::HostUnreachable, "its name has no address")
}
