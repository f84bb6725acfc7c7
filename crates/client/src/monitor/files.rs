//! The files of a monitor: its last tree head, its resume file, and proofs.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use cedulon_core::{
    format::{
        Hash, PublicKey,
        json::{VersionedError, parse_versioned},
    },
    misbehaviour::{Misbehaviour, follow_key_rotations},
    scitt::replay::Base64,
    tlog::SignedHead,
};
use cedulon_storage::{
    disk,
    disk::{Access, DirectoryLock, DiskError},
};
use serde::{Deserialize, Serialize, de::Error};

use super::{error::MonitorError, report::DetectedMisbehaviour};

const VERSION: u32 = 1;
const HEAD_FILE: &str = "monitored.json";
const MAX_HEAD_BYTES: u64 = 4 << 20;
/// A resume file takes about 600 bytes for each stream.
pub(super) const MAX_RESUME_BYTES: u64 = 1 << 30;

/// The last tree head that passed, as stored in the witness's subdirectory of the state directory.
#[derive(Serialize, Deserialize)]
pub(super) struct LastHead {
    version: u32,
    pub head: SignedHead,
    /// The successions that lead to the head's signing key.
    pub rotations: Vec<Base64>,
}

impl LastHead {
    pub(super) fn read(dir: &Path, witness: &PublicKey) -> Result<Option<Self>, MonitorError> {
        read_if_present(&dir.join(HEAD_FILE), MAX_HEAD_BYTES, |text| {
            let last: Self = parse_versioned(text, VERSION)?;
            let keys = follow_key_rotations(*witness, &last.rotations);
            match keys.iter().any(|key| last.head.is_signed_by(key)) {
                true => Ok(last),
                false => Err(serde_json::Error::custom(
                    "the tree head is not signed by the witness",
                )
                .into()),
            }
        })
    }

    /// Stores `head`, unless another monitor has stored a head at least as large.
    pub(super) fn advance(
        dir: &Path,
        witness: &PublicKey,
        head: SignedHead,
        rotations: Vec<Base64>,
    ) -> Result<(), MonitorError> {
        let _lock = DirectoryLock::acquire_blocking(dir)?;
        if Self::read(dir, witness)?.is_none_or(|last| last.head.size() < head.size()) {
            let version = VERSION;
            let json = serde_json::to_vec(&Self {
                version,
                head,
                rotations,
            });
            disk::replace(
                &dir.join(HEAD_FILE),
                &json.unwrap_or_default(),
                Access::Shared,
            )?;
        }
        Ok(())
    }
}

pub(super) fn read_if_present<T>(
    path: &Path,
    limit: u64,
    parse: impl FnOnce(&str) -> Result<T, VersionedError>,
) -> Result<Option<T>, MonitorError> {
    let text = match disk::read_text(path, limit) {
        Err(error) if error.cause.kind() == ErrorKind::NotFound => return Ok(None),
        text => text?,
    };
    let path = path.into();
    parse(&text)
        .map(Some)
        .map_err(|source| MonitorError::State { path, source })
}

/// Writes `proof` into `dir`. The file name contains the proof's hash, so no other proof is
/// overwritten.
pub(super) fn save_proof(
    dir: &Path,
    proof: &Misbehaviour,
    witness: &PublicKey,
) -> Result<DetectedMisbehaviour, MonitorError> {
    let (json, kind, detail) = (proof.to_json(), proof.kind(), proof.to_string());
    let hash = Hash::of(json.as_bytes()).to_string();
    let write = |path: PathBuf| {
        disk::create_shared_dir(dir)?;
        disk::replace(&path, json.as_bytes(), Access::Shared)?;
        Ok::<_, DiskError>(path)
    };
    match write(dir.join(format!("misbehaviour-{kind}-{hash:.16}.json"))) {
        Ok(path) => Ok(DetectedMisbehaviour {
            kind,
            detail,
            proof: path,
            self_contained: proof.verify(witness).is_ok(),
        }),
        Err(source) => Err(MonitorError::UnsavedProof {
            charge: detail,
            source,
        }),
    }
}
