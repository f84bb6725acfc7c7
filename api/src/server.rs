//! Runs a service on its own threads, with the timeouts and error bodies that all services share.

use std::{
    io,
    rc::Rc,
    sync::{Arc, mpsc},
    thread::JoinHandle,
    time::Duration,
};

use actix_http::HttpService;
use actix_server::GracefulShutdownSignal;
use actix_service::{IntoServiceFactory, ServiceFactoryExt, map_config};
use actix_web::{
    App, HttpRequest, HttpResponse,
    dev::{AppConfig, Server, ServerHandle, Service, ServiceFactory, fn_factory, fn_service},
    http::StatusCode,
    rt::{
        System,
        net::TcpStream,
        signal::unix::{SignalKind, signal},
    },
    web::ServiceConfig,
};
use cedulon_core::scitt::wire::Problem;

use crate::{
    Endpoint,
    connection::{Connection, Connections, Limits, TrackedBody, TrackedStream},
    failure::with_problem_details,
};

const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a client may continue sending after a response that closes its connection.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const BACKLOG: i32 = 2048;

/// One service's routes. Each worker thread gets a clone.
pub(crate) trait Routes: Clone + Send + 'static {
    /// Whether errors are JSON regardless of the `Accept` header.
    const ALWAYS_JSON: bool = false;

    /// How long shutdown waits for the requests in progress.
    const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

    /// Adds the routes, on the worker's own thread.
    fn configure(&self, config: &mut ServiceConfig);

    /// Returns an HTML page to replace `problem`'s details, if `request` is for a web page.
    fn error_page(_request: &HttpRequest, _problem: &Problem) -> Option<HttpResponse> {
        None
    }

    /// Called with the status of each response.
    fn on_response(&self, _status: StatusCode) {}
}

/// A running HTTP server. Dropping it completes the requests in progress and shuts it down.
pub struct RunningServer {
    url: String,
    handle: ServerHandle,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl RunningServer {
    pub(crate) fn start<R: Routes>(endpoint: impl Into<Endpoint>, routes: R) -> io::Result<Self> {
        let endpoint = endpoint.into();
        let scheme = match endpoint.certificate {
            Some(_) => "https",
            None => "http",
        };
        let url = format!("{scheme}://{}", endpoint.listener.local_addr()?);
        let workers = std::thread::available_parallelism().map_or(1, usize::from);
        let limits = Arc::new(Limits::new(&endpoint, workers)?);
        // The standard library's backlog of 128 drops connections that arrive in a burst.
        socket2::SockRef::from(&endpoint.listener).listen(BACKLOG)?;
        let (started, handle) = mpsc::channel();
        let serve = async move || {
            let builder = Server::build()
                .workers(workers)
                .max_concurrent_connections(limits.per_worker)
                .shutdown_timeout(R::SHUTDOWN_TIMEOUT.as_secs())
                .disable_signals();
            let stopping = builder.graceful_shutdown_signal();
            let factory = move || {
                let (routes, limits, stopping) = (routes.clone(), limits.clone(), stopping.clone());
                fn_factory(move || {
                    build_worker_service(routes.clone(), limits.clone(), stopping.clone())
                })
            };
            let server = builder.listen("http", endpoint.listener, factory)?.run();
            let _ = started.send(server.handle());
            server.await
        };
        let thread = std::thread::Builder::new()
            .name("http".into())
            .spawn(|| System::new().block_on(serve()))?;
        match handle.recv() {
            Ok(handle) => Ok(Self {
                url,
                handle,
                thread: Some(thread),
            }),
            Err(error) => Err(thread
                .join()
                .ok()
                .and_then(Result::err)
                .unwrap_or(io::Error::other(error))),
        }
    }

    /// Returns the server's base URL.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Serves until SIGINT or SIGTERM, then shuts down. Calls `ready` once the signal handlers are
    /// installed, and `reload` on each SIGHUP.
    ///
    /// # Errors
    ///
    /// Returns an I/O error if a signal handler cannot be installed.
    pub fn serve_until_signal(
        self,
        ready: impl FnOnce(&Self),
        mut reload: impl FnMut(),
    ) -> io::Result<()> {
        let system = System::new();
        let signals = system.block_on(async {
            [
                SignalKind::interrupt(),
                SignalKind::terminate(),
                SignalKind::hangup(),
            ]
            .map(signal)
        });
        let [interrupt, terminate, hangup] = signals;
        let (mut interrupt, mut terminate, mut hangup) = (interrupt?, terminate?, hangup?);
        ready(&self);
        while system.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => false,
                _ = terminate.recv() => false,
                _ = hangup.recv() => true,
            }
        }) {
            reload();
        }
        tracing::info!("stopping");
        Ok(())
    }
}

impl Drop for RunningServer {
    fn drop(&mut self) {
        // The call itself sends the command; the join waits for it.
        drop(self.handle.stop(true));
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Builds the service that one worker thread runs on each accepted socket.
///
/// Replaces actix-web's `HttpServer`, which has no API to close a connection.
async fn build_worker_service<R: Routes>(
    routes: R,
    limits: Arc<Limits>,
    stopping: GracefulShutdownSignal,
) -> Result<impl Service<TcpStream, Response = (), Error = ()>, ()> {
    let routes = Rc::new(routes);
    let app = App::new()
        .app_data(stopping.clone())
        .configure(|config| routes.configure(config))
        .wrap_fn(move |request, service| {
            let busy = Connection::from_request(request.request()).map(Connection::mark_busy);
            let (response, routes) = (service.call(request), routes.clone());
            async move {
                let response = response.await?;
                routes.on_response(response.status());
                let response = with_problem_details(response, R::ALWAYS_JSON, R::error_page);
                Ok(response.map_body(|_, body| TrackedBody::new(body, busy)))
            }
        })
        .into_factory()
        .map_err(|error| error.error_response());
    let http = HttpService::build()
        .keep_alive(limits.idle_timeout)
        .client_request_timeout(HEADER_TIMEOUT)
        .client_disconnect_timeout(DISCONNECT_TIMEOUT)
        .graceful_shutdown_signal(move || {
            let stopping = stopping.clone();
            async move { stopping.notified().await }
        })
        .on_connect_ext(|stream: &TrackedStream, data| _ = data.insert(stream.connection()))
        .h1(map_config(app, |()| AppConfig::default()));
    let http = Rc::new(http.new_service(()).await?);
    let connections = Connections::start(limits);
    Ok(fn_service(move |socket: TcpStream| {
        let (http, connections) = (http.clone(), connections.clone());
        async move {
            let serve_http = |stream| http.call((stream, None));
            connections.serve(socket, serve_http).await;
            Ok(())
        }
    }))
}
