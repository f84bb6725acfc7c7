//! The HTTP services of the Cedulon transparency witness, on actix-web.

mod body;
mod connection;
mod endpoint;
mod failure;
mod flood;
pub mod follow;
pub mod gate;
mod openmetrics;
mod server;
pub mod witness;

pub use endpoint::{Certificate, Endpoint, ListenConfig, ListenError, TlsError};
pub use server::RunningServer;
