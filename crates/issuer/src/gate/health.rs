//! Whether a gate can authorize spends.

use super::{Gate, decision, error::GateError, sequencer::Precondition};
use crate::denial::Reason;

/// No signed object has this format, and its signature is discarded.
const PROBE_MESSAGE: &[u8] = b"cedulon-gate-health-probe/1";

impl Gate {
    /// Checks that the gate can authorize a spend, including that its key signs. Blocks.
    ///
    /// # Errors
    ///
    /// Returns the error that makes every spend fail. A pause or an exhausted budget is not an
    /// error.
    pub fn check_health(&self) -> Result<(), GateError> {
        let signer = self.handle.call(Precondition::NONE, |machine| {
            if !machine.is_confirmed() {
                return Err(GateError::Unconfirmed);
            }
            decision::check_key(&machine.books.ledger)?;
            Reason::ClockJumped.deny_unless(
                machine.is_clock_trusted(),
                || "the gate's clock jumped ahead, and no witness has confirmed it",
            )?;
            Ok(machine.signer.clone())
        });
        // Sign on the caller's thread, so that a slow signer does not delay the sequencer.
        if let Err(error) = signer.wait()?.sign_verified(PROBE_MESSAGE) {
            tracing::error!(%error, "the health check failed to sign with the issuer key");
            let detail = "the issuer key failed to sign; the gate's log has the cause";
            return Err(Reason::EngineFault.with_detail(detail).into());
        }
        Ok(())
    }
}
