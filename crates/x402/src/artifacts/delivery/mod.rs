//! The proposed `delivery-receipt` extension, draft 0.2.1: receipts that bind the settlement and
//! the bytes delivered, signed with Ed25519 and ML-DSA under a directory of keys.

mod directory;
mod key;
mod lifecycle;
mod receipt;
mod stream;
mod trust;

pub use directory::{Directory, Epoch, GovernanceKey};
pub use key::{DeliveryAlgorithm, DeliveryKey};
pub use lifecycle::{KeyStatus, ListedKey};
pub use receipt::{ContentDigest, DeliveryReceipt, Framing, Payload, ReceiptReference};
pub(super) use stream::TERMINAL_EVENT;
pub use stream::{BodyDigest, StreamDigest};
pub use trust::GovernancePin;
pub(super) use trust::KeyDirectories;
