//! The requests of a gate's operator and auditor.

use std::{
    io::Read,
    thread,
    time::{Duration, Instant},
};

use cedulon_core::format::Hash;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{GateClient, GateClientError, build_resource_path};
use crate::{
    approvals::ApprovalRequest,
    books::{ExportFormat, ExportPeriod, ExportSummary},
    gate::Status,
    wallet::UnreceiptedPayment,
};

const ROTATION_POLL_INTERVAL: Duration = Duration::from_millis(100);

impl GateClient {
    /// Returns the budgets, open attempts and anchoring state, as the operator.
    ///
    /// # Errors
    ///
    /// Fails if the request fails or is rejected.
    pub fn get_status(&self) -> Result<Status, GateClientError> {
        self.get("/status")
    }

    /// Grants or withdraws approval of `payee`, as the operator. Returns the normalized payee.
    ///
    /// # Errors
    ///
    /// Fails if the request fails or is rejected.
    pub fn set_approval(&self, payee: &str, approved: bool) -> Result<String, GateClientError> {
        deserialize_member(
            self.post("/approvals", &json!({"payee": payee, "approved": approved}))?,
            "payee",
        )
    }

    /// Approves or rejects request `id`, as the operator, and returns the updated request.
    ///
    /// # Errors
    ///
    /// Fails if `id` is unknown or the request fails.
    pub fn decide_approval(
        &self,
        id: &str,
        approved: bool,
    ) -> Result<ApprovalRequest, GateClientError> {
        self.post(
            &build_resource_path("approvals", id)?,
            &json!({"approved": approved}),
        )
    }

    /// Adds an agent, as the operator, and returns its token.
    ///
    /// # Errors
    ///
    /// Fails if `name` is invalid or in use, or the request fails.
    pub fn add_agent(&self, name: &str) -> Result<String, GateClientError> {
        deserialize_member(self.post("/agents", &json!({"name": name}))?, "token")
    }

    /// Revokes an agent's token, as the operator.
    ///
    /// # Errors
    ///
    /// Fails if `name` is unknown or the request fails.
    pub fn revoke_agent(&self, name: &str) -> Result<(), GateClientError> {
        self.post::<Value>("/agents/revoke", &json!({"name": name}))
            .map(drop)
    }

    /// Calls [`Gate::set_paused`](crate::Gate::set_paused) as the operator, and returns the
    /// accepted unreceipted payments.
    ///
    /// # Errors
    ///
    /// Fails if the request fails or is rejected.
    pub fn set_paused(
        &self,
        agent: Option<&str>,
        paused: bool,
        acknowledged_count: Option<usize>,
    ) -> Result<Vec<UnreceiptedPayment>, GateClientError> {
        deserialize_member(
            self.post(
                "/pause",
                &json!({"agent": agent, "paused": paused, "accept": acknowledged_count}),
            )?,
            "accepted",
        )
    }

    /// Reloads the gate's policy, as the operator, and returns the policy's hash.
    ///
    /// # Errors
    ///
    /// Fails if the policy is invalid or the request fails.
    pub fn reload_policy(&self) -> Result<Hash, GateClientError> {
        deserialize_member(self.post("/reload", &())?, "policyHash")
    }

    /// Rotates the gate's key, as the operator, and returns the status once every witness has
    /// retired the old key or `timeout` has elapsed. If a previous rotation is unfinished, only
    /// waits for that one.
    ///
    /// # Errors
    ///
    /// Fails if a request fails or is rejected.
    pub fn rotate_key(&self, timeout: Duration) -> Result<Status, GateClientError> {
        if !self.get_status()?.handing_over {
            self.post::<Value>("/rotation", &())?;
        }
        let start = Instant::now();
        loop {
            let status = self.get_status()?;
            let is_anchored =
                (status.anchoring.as_ref()).is_none_or(|anchoring| anchoring.waiting_epochs == 0);
            if (is_anchored && !status.handing_over) || start.elapsed() >= timeout {
                return Ok(status);
            }
            thread::sleep(ROTATION_POLL_INTERVAL);
        }
    }

    /// Closes the open epoch, as the operator, and returns its checkpoint as presented JSON.
    ///
    /// # Errors
    ///
    /// Fails if the request fails or is rejected.
    pub fn close_epoch(&self) -> Result<Value, GateClientError> {
        self.post("/checkpoints", &())
    }

    /// Returns the summary of an export of `period`, as the operator or the auditor.
    /// `include_open_epoch` adds the [open epoch](crate::Gate::export_with_open_epoch).
    ///
    /// # Errors
    ///
    /// Fails if `period` cannot be exported or the request fails.
    pub fn export_summary(
        &self,
        period: ExportPeriod,
        include_open_epoch: bool,
    ) -> Result<ExportSummary, GateClientError> {
        self.get(&format!(
            "/export/summary?{}",
            build_period_query(period, include_open_epoch)
        ))
    }

    /// Returns a reader of the exported books. Reading fails if the gate aborts the response.
    ///
    /// # Errors
    ///
    /// Fails if `period` cannot be exported or the request fails.
    pub fn export(
        &self,
        period: ExportPeriod,
        include_open_epoch: bool,
        format: ExportFormat,
    ) -> Result<impl Read + Send + use<>, GateClientError> {
        let format = match format {
            ExportFormat::Cose => "cose",
            ExportFormat::Json => "json",
        };
        self.download(&format!(
            "/export?{}&format={format}",
            build_period_query(period, include_open_epoch)
        ))
    }

    /// Returns a reader of the attempts of `period`, as CSV.
    ///
    /// # Errors
    ///
    /// Fails if the request fails or is rejected.
    pub fn export_csv(
        &self,
        period: ExportPeriod,
    ) -> Result<impl Read + Send + use<>, GateClientError> {
        self.download(&format!(
            "/export?{}&format=csv",
            build_period_query(period, true)
        ))
    }

    /// Returns a reader of the simulated rail's signed extract for `period`, as JSON.
    ///
    /// # Errors
    ///
    /// Fails if the simulated rail is off, `period` cannot be exported or the request fails.
    pub fn download_simulated_extract(
        &self,
        period: ExportPeriod,
        include_open_epoch: bool,
    ) -> Result<impl Read + Send + use<>, GateClientError> {
        self.download(&format!(
            "/simulated-rail/extract?{}",
            build_period_query(period, include_open_epoch)
        ))
    }

    /// Returns the hashed document of every policy that the gate has run with, as the operator or
    /// the auditor.
    ///
    /// # Errors
    ///
    /// Fails if the request fails or is rejected.
    pub fn list_policies(&self) -> Result<Vec<Value>, GateClientError> {
        self.get("/policies")
    }
}

fn deserialize_member<T: DeserializeOwned>(
    response: Value,
    name: &str,
) -> Result<T, GateClientError> {
    Ok(T::deserialize(&response[name])?)
}

fn build_period_query(period: ExportPeriod, include_open_epoch: bool) -> String {
    let to = period
        .to_ms
        .map(|ms| format!("&to={ms}"))
        .unwrap_or_default();
    format!(
        "from={}{to}&open={include_open_epoch}",
        period.from_ms.unwrap_or(0)
    )
}
