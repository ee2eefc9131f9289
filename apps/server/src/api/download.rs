//! A streamed reply. Its own thread writes it, as fast as the client reads.

use std::io::{self, BufWriter, Write};

use actix_web::web;
use futures_util::Stream;
use tokio::sync::mpsc;

use super::Problem;

const CHUNK_BYTES: usize = 256 << 10;
const MAX_WAITING_CHUNKS: usize = 4;

struct Chunks(mpsc::Sender<io::Result<web::Bytes>>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(web::Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `what` names the download in the log.
pub(super) fn body(
    what: &'static str,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
) -> Result<impl Stream<Item = io::Result<web::Bytes>>, Problem> {
    let (sender, mut chunks) = mpsc::channel(MAX_WAITING_CHUNKS);
    let write = move || match write(&mut BufWriter::with_capacity(CHUNK_BYTES, Chunks(sender.clone()))) {
        Ok(()) => tracing::info!("{what} has been sent"),
        Err(error) => {
            tracing::warn!("{what} was cut off: {error}");
            // This breaks the connection, so that the client cannot mistake a partial body for a complete one.
            let _ = sender.blocking_send(Err(error));
        }
    };
    let no_thread = |error: io::Error| Problem::unavailable(error.to_string());
    std::thread::Builder::new().name("api-download".into()).spawn(write).map_err(no_thread)?;
    Ok(futures_util::stream::poll_fn(move |context| chunks.poll_recv(context)))
}
