//! Streams sellers' responses as response bodies. A stream error aborts the connection, so that a
//! client cannot mistake a truncated response for a complete one.

use std::{
    io::{self, ErrorKind, Read},
    rc::Rc,
    thread,
    time::Duration,
};

use actix_web::{rt::time::sleep, web::Bytes};
use cedulon_issuer::{BodyProgress, Content};
use cedulon_witness::x402::pay::Handover;
use futures_util::{Stream, stream};
use tokio::sync::{mpsc, oneshot};

use crate::{connection::Connection, failure::HttpError};

pub(super) const BINARY: &str = "application/octet-stream";
/// Small enough that a disk read does not stall the worker.
const CHUNK_BYTES: u64 = 128 << 10;
/// The delay before a stream error is returned, since the server then discards its buffered output.
const FLUSH_TIME: Duration = Duration::from_millis(50);

/// Runs `task`, which blocks on a seller, on a new thread. Slow sellers would exhaust the blocking
/// pool.
pub(super) async fn run_on_new_thread<T: Send + 'static>(
    task: impl FnOnce() -> T + Send + 'static,
) -> Result<T, HttpError> {
    let (sender, result) = oneshot::channel();
    let thread = thread::Builder::new().name("seller".into());
    thread
        .spawn(|| drop(sender.send(task())))
        .map_err(HttpError::internal)?;
    result.await.map_err(HttpError::internal)
}

/// Streams `length` bytes of `content` from `offset`. The range must already be stored.
pub(super) fn stream_range(
    content: Content,
    offset: u64,
    length: u64,
) -> impl Stream<Item = io::Result<Bytes>> {
    let chunk_offsets = (0..length).step_by(CHUNK_BYTES as usize);
    stream::iter(chunk_offsets.map(move |chunk_offset| {
        Ok(content
            .read(
                offset + chunk_offset,
                CHUNK_BYTES.min(length - chunk_offset),
            )?
            .into())
    }))
}

/// Streams the body of `handover` as it arrives, and records when all of it has been written to
/// `connection`. `length` is the response's `Content-Length`, if it has one.
pub(super) fn stream_handover(
    handover: Handover,
    length: Option<u64>,
    connection: Option<Rc<Connection>>,
) -> impl Stream<Item = io::Result<Bytes>> {
    stream::try_unfold(
        (handover, connection, 0),
        move |(handover, connection, offset)| async move {
            let mut content = handover.content().clone();
            let extent = content.wait_for_bytes(offset).await;
            let chunk = content.read(offset, CHUNK_BYTES)?;
            if chunk.is_empty() && !matches!(extent, BodyProgress::Complete(_)) {
                return Err(delay_error(ErrorKind::UnexpectedEof.into()).await);
            }
            let end_offset = offset + chunk.len() as u64;
            // A chunked response ends with the terminator that follows the last chunk.
            let is_last = length.map_or(chunk.is_empty(), |length| length == end_offset);
            handover.record_progress();
            if is_last {
                complete_on_flush(&handover, end_offset, connection.as_deref());
            }
            Ok((!chunk.is_empty()).then(|| (chunk.into(), (handover, connection, end_offset))))
        },
    )
}

/// Completes `handover` once the response that the server has buffered is written to `connection`.
pub(super) fn complete_on_flush(
    handover: &Handover,
    body_bytes: u64,
    connection: Option<&Connection>,
) {
    if let Some(connection) = connection {
        let flush = handover.begin_flush(body_bytes);
        connection.on_flush(move || flush.complete());
    }
}

/// Streams `body`, which a dedicated thread reads with backpressure.
pub(super) fn stream_reader(
    mut body: Box<dyn Read + Send>,
) -> Result<impl Stream<Item = io::Result<Bytes>>, HttpError> {
    let (sender, chunks) = mpsc::channel(2);
    let read_chunks = move || {
        let mut buffer = vec![0; CHUNK_BYTES as usize];
        loop {
            let chunk = body
                .read(&mut buffer)
                .map(|byte_count| Bytes::copy_from_slice(&buffer[..byte_count]));
            let is_last = chunk.as_ref().map_or(true, Bytes::is_empty);
            if sender.blocking_send(chunk).is_err() || is_last {
                return;
            }
        }
    };
    thread::Builder::new()
        .name("seller".into())
        .spawn(read_chunks)
        .map_err(HttpError::internal)?;
    Ok(stream::try_unfold(
        chunks,
        async |mut chunks| match chunks.recv().await {
            Some(Ok(chunk)) => Ok((!chunk.is_empty()).then_some((chunk, chunks))),
            Some(Err(error)) => Err(delay_error(error).await),
            None => Err(ErrorKind::UnexpectedEof.into()),
        },
    ))
}

async fn delay_error(error: io::Error) -> io::Error {
    sleep(FLUSH_TIME).await;
    error
}
