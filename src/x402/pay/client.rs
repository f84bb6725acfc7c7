//! The HTTP calls with which a [`GateClient`] purchases and withdraws.

use std::io::Read;

use cedulon_issuer::{GateClient, GateClientError, Units, client::build_resource_path};
use serde_json::json;

use super::{Purchase, PurchaseResult, Withdrawal};

/// The calls of a [`GateClient`] that only a gate with the x402 rail serves.
pub trait PurchaseClient {
    /// Sends `purchase` through the gate, which pays if the seller requires it. Returns the result,
    /// which inlines a body of at most `inline_bytes`; read a larger one with [`Self::content`].
    ///
    /// # Errors
    ///
    /// Returns an error if the gate denies the purchase or is unreachable.
    fn pay(
        &self,
        purchase: &Purchase,
        inline_bytes: u64,
    ) -> Result<PurchaseResult, GateClientError>;

    /// Returns the current state of the purchase `nonce`, with any stored content.
    ///
    /// # Errors
    ///
    /// Returns an error if `nonce` is unknown or the request fails.
    fn poll(&self, nonce: &str, inline_bytes: u64) -> Result<PurchaseResult, GateClientError>;

    /// Cancels an in-flight [`Self::pay`] call for `purchase`. Returns `Some(true)` if it was
    /// cancelled, `Some(false)` if payment has begun, and `None` if there is no such call.
    ///
    /// # Errors
    ///
    /// Returns an error if the request fails.
    fn cancel(&self, purchase: &Purchase) -> Result<Option<bool>, GateClientError>;

    /// Returns a reader for at most `limit` bytes of the stored body `id`, from `offset`.
    ///
    /// # Errors
    ///
    /// Returns an error if `id` is unknown or expired, or the request fails.
    fn content(
        &self,
        id: &str,
        offset: u64,
        limit: u64,
    ) -> Result<impl Read + Send + use<Self>, GateClientError>;

    /// Requests a withdrawal as the operator, and returns it. See [`super::Buyer::withdraw`].
    ///
    /// # Errors
    ///
    /// Fails if the request fails or the gate denies the withdrawal.
    fn withdraw(
        &self,
        amount: Units,
        currency: &str,
        to: &str,
    ) -> Result<Withdrawal, GateClientError>;
}

impl PurchaseClient for GateClient {
    fn pay(
        &self,
        purchase: &Purchase,
        inline_bytes: u64,
    ) -> Result<PurchaseResult, GateClientError> {
        // No client timeout: the gate enforces an idle timeout, and a large response may take any
        // time.
        self.post_with_timeout(&format!("/pay?inline={inline_bytes}"), purchase, None)
    }

    fn poll(&self, nonce: &str, inline_bytes: u64) -> Result<PurchaseResult, GateClientError> {
        self.get(&format!(
            "{}?inline={inline_bytes}",
            build_resource_path("attempts", nonce)?
        ))
    }

    fn cancel(&self, purchase: &Purchase) -> Result<Option<bool>, GateClientError> {
        let response: serde_json::Value = self.post("/pay/cancel", purchase)?;
        Ok(response["cancelled"].as_bool())
    }

    fn content(
        &self,
        id: &str,
        offset: u64,
        limit: u64,
    ) -> Result<impl Read + Send + use<>, GateClientError> {
        self.download(&format!(
            "{}?offset={offset}&limit={limit}",
            build_resource_path("content", id)?
        ))
    }

    fn withdraw(
        &self,
        amount: Units,
        currency: &str,
        to: &str,
    ) -> Result<Withdrawal, GateClientError> {
        self.post(
            "/withdrawals",
            &json!({"amount": amount, "currency": currency, "to": to}),
        )
    }
}
