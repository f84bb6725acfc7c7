//! The handlers' shared state, and caller authentication.

use std::{ops::Deref, sync::Arc};

use actix_web::{
    HttpRequest, HttpResponse,
    http::header,
    web::{self, Data, Payload},
};
use cedulon_issuer::{Caller, Credentials, Folder, Gate, GateRole, Reason, SimulatedRail};
use cedulon_witness::x402::pay::Purchases;
use serde::de::DeserializeOwned;

use super::{counters::Counters, session::Sessions, wire};
use crate::{body, failure::HttpError, flood::FloodGuard};

/// Large enough for the largest manifest, in hex.
const MAX_BODY_BYTES: usize = 160 << 10;

/// The roles that participate in spending.
pub(super) const SPENDING_ROLES: &[GateRole] =
    &[GateRole::Agent, GateRole::Adapter, GateRole::Operator];
/// The roles that may read the books.
pub(super) const READER_ROLES: &[GateRole] = &[GateRole::Operator, GateRole::Auditor];

/// A gate and the credentials of its callers.
#[derive(Clone)]
pub struct Service {
    /// The gate.
    pub gate: Arc<Gate>,
    /// The tokens of the gate's roles. The token hashes of added agents are in the books.
    pub credentials: Credentials,
    /// The gate's data directory, which policy reloads and key rotation require.
    pub folder: Option<Folder>,
    /// The gate's simulated rail, if it has one, whose extracts the operator may fetch.
    pub simulated_rail: Option<Arc<SimulatedRail>>,
    /// The x402 purchase service, if that rail is configured.
    pub purchases: Option<Arc<Purchases>>,
}

/// A [`Service`] at one endpoint, with what its workers share.
#[derive(Clone)]
pub(super) struct SharedState {
    service: Service,
    pub counters: Arc<Counters>,
    pub sessions: Arc<Sessions>,
    flood: Arc<FloodGuard>,
    pub is_https: bool,
}

pub(super) type State = Data<SharedState>;
pub(super) type HandlerResult = Result<HttpResponse, HttpError>;

impl Deref for SharedState {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}

impl SharedState {
    pub(super) fn new(service: Service) -> Self {
        Self {
            service,
            counters: Arc::default(),
            sessions: Arc::default(),
            flood: Arc::default(),
            is_https: false,
        }
    }

    /// Returns the caller if the bearer token of `request` belongs to one of `roles`.
    pub(super) fn authorize(
        &self,
        request: &HttpRequest,
        roles: &[GateRole],
    ) -> Result<Caller, HttpError> {
        self.authorize_token(
            request,
            get_bearer_token(request).unwrap_or_default(),
            roles,
        )
    }

    /// Returns the caller if `token` belongs to one of `roles`. A valid token is never rate-limited
    /// for failures of other clients at the same address.
    pub(super) fn authorize_token(
        &self,
        request: &HttpRequest,
        token: &[u8],
        roles: &[GateRole],
    ) -> Result<Caller, HttpError> {
        match self.gate.authenticate(&self.credentials, token)? {
            Some(caller) if roles.contains(&caller.role) => Ok(caller),
            Some(Caller { role, .. }) => Err(HttpError::new(
                403,
                "forbidden",
                format_args!("the {}'s token cannot do this", role.as_str()),
            )),
            None => {
                self.flood.add_penalty(self.flood.admit(request)?, 1);
                let detail = "send one of the gate's tokens as `Authorization: Bearer TOKEN`; a revoked agent's no longer works";
                Err(HttpError::new(401, "unauthorized", detail))
            }
        }
    }

    pub(super) fn require_purchases(&self) -> Result<Arc<Purchases>, HttpError> {
        let no_rail = || {
            HttpError::new(
                403,
                Reason::RailRefused.as_str(),
                "the gate's policy has no [rails.x402]",
            )
        };
        self.purchases.clone().ok_or_else(no_rail)
    }

    /// Runs `task` with the gate's data directory on the blocking pool.
    pub(super) async fn run_with_directory<
        T: Send + 'static,
        E: Into<HttpError> + Send + 'static,
    >(
        &self,
        task: impl FnOnce(&Folder, &Gate) -> Result<T, E> + Send + 'static,
    ) -> Result<T, HttpError> {
        let directory = self
            .folder
            .clone()
            .ok_or_else(|| HttpError::new(409, "conflict", "this gate has no data directory"))?;
        let gate = self.gate.clone();
        let result = web::block(move || task(&directory, &gate)).await;
        result.map_err(HttpError::internal)?.map_err(Into::into)
    }

    /// Authorizes `request` for `role`, then returns the caller and the JSON body. An unauthorized
    /// request's body is not read.
    pub(super) async fn read_authorized_body<T: DeserializeOwned>(
        &self,
        role: GateRole,
        request: &HttpRequest,
        payload: Payload,
    ) -> Result<(Caller, T), HttpError> {
        let caller = self.authorize(request, &[role])?;
        let body = body::read_body(request, payload, &[wire::JSON], MAX_BODY_BYTES).await?;
        Ok((
            caller,
            serde_json::from_slice(&body).map_err(wire::malformed_request)?,
        ))
    }
}

pub(super) fn get_bearer_token(request: &HttpRequest) -> Option<&[u8]> {
    let value = request.headers().get(header::AUTHORIZATION)?.as_bytes();
    let (scheme, token) = value.split_at_checked("bearer ".len())?;
    scheme
        .eq_ignore_ascii_case(b"bearer ")
        .then(|| token.trim_ascii())
}
