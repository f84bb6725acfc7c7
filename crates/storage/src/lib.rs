//! Durable files, the append-only journal, sorted runs, the state directory and PKCS#11 keys.

pub mod disk;
pub mod journal;
#[cfg(feature = "pkcs11")]
pub mod pkcs11;
pub mod run;
pub mod state;
pub mod stored;
