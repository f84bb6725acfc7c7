//! Limits on connections: how many are open, and how long the server waits for a client.
//!
//! A connection is *idle* while the server waits for its client: for a TLS handshake, a request, a
//! body, or buffer space for a response. Near the connection limit, the longest-idle connections
//! are closed early, so that idle clients cannot exhaust the limit.

mod client;
mod tracked;

use std::{
    cell::{Cell, RefCell},
    cmp::Reverse,
    io,
    rc::{Rc, Weak},
    sync::Arc,
    time::Duration,
};

use actix_web::{HttpRequest, rt, rt::net::TcpStream};
pub(crate) use client::{BUCKETS, ClientBucket, ConcurrencyLimiter, Permit, identify_client};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;
pub(crate) use tracked::{TrackedBody, TrackedStream};

use crate::{Certificate, Endpoint};

const MAX_CONNECTIONS: u64 = 8192;
const MAX_CONNECTIONS_PER_CLIENT: usize = 512;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// The interval at which a worker scans for idle connections.
const IDLE_SCAN_INTERVAL: Duration = Duration::from_millis(100);
/// The idle time that is allowed even under load, so that a request has time to arrive.
const MIN_IDLE_TIMEOUT: Duration = Duration::from_millis(400);

/// The settings and counts that all workers share.
pub(crate) struct Limits {
    /// The maximum number of connections per worker. Further ones wait in the socket's backlog.
    pub per_worker: usize,
    pub idle_timeout: Duration,
    per_client: usize,
    open_by_client: ConcurrencyLimiter,
    behind_proxy: bool,
    tls: Option<TlsAcceptor>,
}

impl Limits {
    /// Allots half of the process's file descriptors to incoming connections. The rest are reserved
    /// for files and outgoing requests.
    pub(crate) fn new(endpoint: &Endpoint, workers: usize) -> io::Result<Self> {
        let total = (raise_descriptor_limit(2 * MAX_CONNECTIONS) / 2).min(MAX_CONNECTIONS) as usize;
        let tls = endpoint.certificate.clone().map(Certificate::into_acceptor);
        Ok(Self {
            per_worker: (total / workers).max(2),
            idle_timeout: endpoint.idle_timeout,
            per_client: MAX_CONNECTIONS_PER_CLIENT.min(total / 2),
            open_by_client: ConcurrencyLimiter::new(BUCKETS),
            behind_proxy: endpoint.behind_proxy,
            tls: tls.transpose().map_err(io::Error::other)?,
        })
    }
}

/// Raises the soft limit towards `requested`, up to the hard limit, and returns the soft limit.
fn raise_descriptor_limit(requested: u64) -> u64 {
    let mut limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|soft| soft < requested) {
        limit.current = Some(limit.maximum.map_or(requested, |hard| hard.min(requested)));
        let _ = setrlimit(Resource::Nofile, limit);
    }
    getrlimit(Resource::Nofile).current.unwrap_or(requested)
}

/// One worker's open connections.
pub(crate) struct Connections {
    limits: Arc<Limits>,
    open: RefCell<Vec<Weak<Connection>>>,
}

impl Connections {
    /// Creates an empty set and spawns the task that closes idle connections. The task ends with
    /// the worker.
    pub(crate) fn start(limits: Arc<Limits>) -> Rc<Self> {
        let open = RefCell::default();
        let connections = Rc::new(Self { limits, open });
        let scanned = connections.clone();
        rt::spawn(async move {
            loop {
                rt::time::sleep(IDLE_SCAN_INTERVAL).await;
                scanned.close_idle();
            }
        });
        connections
    }

    /// Runs `serve_http` on `socket` until it completes or the connection is closed as idle. Closes
    /// the socket immediately if the client has reached its connection limit.
    pub(crate) async fn serve<F: Future>(
        &self,
        socket: TcpStream,
        serve_http: impl FnOnce(TrackedStream) -> F,
    ) {
        let limits = &self.limits;
        let peer = (socket.peer_addr().ok()).and_then(|peer| ClientBucket::from_address(peer.ip()));
        let permit = peer
            .filter(|_| !limits.behind_proxy)
            .map(|peer| limits.open_by_client.try_acquire(peer.0, limits.per_client));
        if let Some(None) = permit {
            return;
        }
        let connection = Rc::new(Connection {
            peer,
            behind_proxy: limits.behind_proxy,
            ..Connection::default()
        });
        self.open.borrow_mut().push(Rc::downgrade(&connection));
        let _ = socket.set_nodelay(true);
        let run = async {
            let stream = match &limits.tls {
                None => TrackedStream::new(socket, connection.clone()),
                Some(tls) => {
                    let handshake = rt::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(socket));
                    TrackedStream::new(Box::pin(handshake).await.ok()?.ok()?, connection.clone())
                }
            };
            connection.reset_idle_time();
            Some(serve_http(stream).await)
        };
        tokio::select! {
            biased;
            _ = run => {}
            () = connection.close.notified() => {}
        }
    }

    /// Closes connections that exceed the idle timeout, then the longest-idle ones until a quarter
    /// of `per_worker` is free.
    fn close_idle(&self) {
        let mut open = self.open.borrow_mut();
        open.retain(|connection| connection.strong_count() > 0);
        let excess = open.len().saturating_sub(self.limits.per_worker * 3 / 4);
        let mut idle: Vec<_> = open.iter().filter_map(Weak::upgrade).collect();
        idle.retain(|connection| connection.busy_count.get() <= 0);
        if excess > 0 {
            idle.sort_by_key(|connection| Reverse(connection.idle_for.get()));
        }
        for (rank, connection) in idle.iter().enumerate() {
            let idle_for = connection.idle_for.get();
            connection.idle_for.set(idle_for + IDLE_SCAN_INTERVAL);
            if idle_for >= self.limits.idle_timeout || rank < excess && idle_for >= MIN_IDLE_TIMEOUT
            {
                connection.close.notify_one();
            }
        }
    }
}

/// The state of one connection.
#[derive(Default)]
pub(crate) struct Connection {
    peer: Option<ClientBucket>,
    behind_proxy: bool,
    /// The number of this connection's requests that the server is processing.
    busy_count: Cell<isize>,
    idle_for: Cell<Duration>,
    close: Notify,
    is_peer_closed: Cell<bool>,
    on_reset: Cell<Option<Box<dyn FnOnce()>>>,
    flush_callbacks: RefCell<Vec<Box<dyn FnOnce()>>>,
}

/// Adds to a connection's count of busy requests, until it is dropped.
pub(crate) struct BusyGuard(Rc<Connection>, isize);

impl Connection {
    /// Returns the connection on which `request` arrived.
    pub(crate) fn from_request(request: &HttpRequest) -> Option<&Rc<Self>> {
        request.conn_data()
    }

    /// Returns whether the client has closed its side, and so is unlikely to read a response.
    pub(crate) fn is_peer_closed(&self) -> bool {
        self.is_peer_closed.get()
    }

    /// Runs `undo` if the connection is reset, for example when the client closes it with a
    /// response unread. Replaces the callback of any previous request.
    pub(crate) fn on_reset(&self, undo: impl FnOnce() + 'static) {
        self.on_reset.set(Some(Box::new(undo)));
    }

    /// Runs `callback` once the socket has accepted everything that the server has buffered. It is
    /// dropped instead if the client disconnects first.
    pub(crate) fn on_flush(&self, callback: impl FnOnce() + 'static) {
        self.flush_callbacks.borrow_mut().push(Box::new(callback));
    }

    /// Returns whether the server is configured to run behind a reverse proxy.
    pub(crate) fn is_behind_proxy(&self) -> bool {
        self.behind_proxy
    }

    fn run_flush_callbacks(&self) {
        let callbacks = self.flush_callbacks.take();
        if !self.is_peer_closed() {
            callbacks.into_iter().for_each(|callback| callback());
        }
    }

    fn record_io_error<T>(&self, polled: &std::task::Poll<io::Result<T>>) {
        if let std::task::Poll::Ready(Err(_)) = polled {
            self.is_peer_closed.set(true);
            self.on_reset.take().into_iter().for_each(|undo| undo());
        }
    }

    /// Marks a request as in progress, so that the connection is not idle.
    pub(crate) fn mark_busy(self: &Rc<Self>) -> BusyGuard {
        self.adjust_busy_count(1)
    }

    /// Suspends a request's [`mark_busy`](Self::mark_busy) while its handler waits for the client.
    pub(crate) fn suspend_busy(self: &Rc<Self>) -> BusyGuard {
        self.adjust_busy_count(-1)
    }

    fn adjust_busy_count(self: &Rc<Self>, change: isize) -> BusyGuard {
        self.busy_count.update(|count| count + change);
        self.reset_idle_time();
        BusyGuard(self.clone(), change)
    }

    fn reset_idle_time(&self) {
        self.idle_for.set(Duration::ZERO);
    }
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        self.0.busy_count.update(|count| count - self.1);
    }
}
