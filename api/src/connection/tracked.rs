//! Wrappers that report to a [`Connection`] whether it is waiting for the server or the client.

use std::{
    io,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

use actix_web::{
    body::{BodySize, BoxBody, MessageBody},
    web::Bytes,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{BusyGuard, Connection};

trait Duplex: AsyncRead + AsyncWrite {}

impl<T: AsyncRead + AsyncWrite> Duplex for T {}

/// A socket, with or without TLS. Each write resets the idle time. A read does not, because a
/// client could otherwise keep the connection open by sending one byte at a time.
pub(crate) struct TrackedStream {
    stream: Pin<Box<dyn Duplex>>,
    connection: Rc<Connection>,
}

impl TrackedStream {
    pub(super) fn new(
        stream: impl AsyncRead + AsyncWrite + 'static,
        connection: Rc<Connection>,
    ) -> Self {
        let stream = Box::pin(stream);
        Self { stream, connection }
    }

    pub(crate) fn connection(&self) -> Rc<Connection> {
        self.connection.clone()
    }
}

impl AsyncRead for TrackedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let capacity = buffer.remaining();
        let read = self.stream.as_mut().poll_read(context, buffer);
        self.connection.record_io_error(&read);
        if read.is_ready() && capacity > 0 && buffer.remaining() == capacity {
            self.connection.is_peer_closed.set(true);
        }
        read
    }
}

impl AsyncWrite for TrackedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = self.stream.as_mut().poll_write(context, bytes);
        self.connection.record_io_error(&written);
        if written.is_ready() {
            self.connection.reset_idle_time();
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = self.stream.as_mut().poll_flush(context);
        self.connection.record_io_error(&flushed);
        // The HTTP dispatcher flushes only after it has written all of its own buffer.
        if flushed.is_ready() {
            self.connection.run_flush_callbacks();
        }
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_shutdown(context)
    }
}

/// A response body. The connection counts as busy while the next chunk is pending, so that a paused
/// stream is not closed as idle.
pub(crate) struct TrackedBody {
    body: BoxBody,
    connection: Option<Rc<Connection>>,
    waiting: Option<BusyGuard>,
}

impl TrackedBody {
    /// Wraps `body`. `handler_guard` is the guard that was held while the handler ran.
    pub(crate) fn new(body: BoxBody, handler_guard: Option<BusyGuard>) -> Self {
        Self {
            body,
            connection: handler_guard.map(|guard| guard.0.clone()),
            waiting: None,
        }
    }
}

impl MessageBody for TrackedBody {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Self::Error>>> {
        let next = Pin::new(&mut self.body).poll_next(context);
        let connection = self.connection.as_ref().filter(|_| next.is_pending());
        self.waiting = connection.map(Connection::mark_busy);
        next
    }
}
