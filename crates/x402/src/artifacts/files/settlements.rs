//! Reads settlements from files of logs, extracts and lists.

use std::{
    fs::File,
    ops::Range,
    path::{Path, PathBuf},
};

use cedulon_books::SignedExtract;
use cedulon_core::format::{Lookahead, PublicKey, json::Stream};
use cedulon_storage::disk;

use super::FileError;
use crate::{
    artifacts::{Census, Settlements},
    chain::{Logs, LogsError},
    evm::Network,
};

/// An extract is loaded into memory to verify its signature.
const MAX_EXTRACT_BYTES: u64 = 512 << 20;

const NOT_CSV: &str = "CSV is not read, since it does not show which transfers are x402 settlements; \
    give saved eth_getLogs responses, a rail extract, or a JSON list of settlements";

/// Files and directories of saved `eth_getLogs` responses, rail extracts or JSON settlement lists.
#[derive(Debug, Clone, Default)]
pub struct SettlementFiles {
    /// The input paths. All logs must be from one chain, and may be split across files anywhere.
    pub paths: Vec<PathBuf>,
    /// The network of the logs. Required if the logs omit it and their token is unknown.
    pub network: Option<Network>,
    /// If given, every file must be an extract that this key signed.
    pub rail_key: Option<PublicKey>,
}

impl SettlementFiles {
    /// Returns the census of all settlements, or of those in `period_ms`.
    ///
    /// # Errors
    ///
    /// Returns [`FileError`] if a file is unreadable or invalid, or if `period_ms` is set and a
    /// settlement has no timestamp.
    pub fn census(&self, period_ms: Option<Range<u64>>) -> Result<Census, FileError> {
        let mut settlements = self.read(&mut Vec::new())?;
        if let Some(period_ms) = period_ms {
            settlements.retain_period(period_ms)?;
        }
        Ok(settlements.compute_census())
    }

    /// Reads all settlements. Appends to `notes` if an extract is read without `rail_key`.
    pub(super) fn read(&self, notes: &mut Vec<String>) -> Result<Settlements, FileError> {
        let (mut settlements, mut logs, mut has_extract) =
            (Settlements::default(), Logs::default(), false);
        for path in &cedulon_books::list_input_files(&self.paths)? {
            let open = || File::open(path).map_err(disk::with_path_context(path));
            if path
                .extension()
                .is_some_and(|extension| extension.eq_ignore_ascii_case("csv"))
            {
                return Err(FileError::invalid(path, NOT_CSV));
            }
            if self.rail_key.is_none() {
                match logs.read(open()?) {
                    Ok(()) => continue,
                    Err(LogsError::NotLogs) => {}
                    Err(cause) => return Err(FileError::invalid(path, cause)),
                }
            }
            let first_byte = Stream::new(Lookahead::with_bom_detection(open()?))
                .peek()
                .map_err(disk::with_path_context(path))?;
            let result = if self.rail_key.is_none() && first_byte == Some(b'[') {
                settlements.add_list(open()?)
            } else {
                has_extract = true;
                settlements.add_extract(&self.read_extract(path, open()?)?)
            };
            result.map_err(|cause| FileError::invalid(path, cause))?;
        }
        if has_extract && self.rail_key.is_none() {
            notes.push("the extract's signer was not checked; add --rail-key".into());
        }
        settlements.add_logs(logs, self.network)?;
        Ok(settlements)
    }

    /// Reads and verifies an extract. Without `rail_key`, the embedded key still detects
    /// corruption.
    fn read_extract(&self, path: &Path, file: File) -> Result<SignedExtract, FileError> {
        if file
            .metadata()
            .map_err(disk::with_path_context(path))?
            .len()
            > MAX_EXTRACT_BYTES
        {
            let cause =
                format!("larger than the limit of {MAX_EXTRACT_BYTES} bytes for an extract");
            return Err(FileError::invalid(path, cause));
        }
        let expected = match self.rail_key {
            Some(_) => "with a rail key, only extracts are read",
            None => "neither eth_getLogs responses, nor a JSON list, nor an extract",
        };
        let extract = SignedExtract::read(file)
            .map_err(|cause| FileError::invalid(path, format!("{expected}: {cause}")))?;
        match self.rail_key.or(extract.embedded_key()) {
            Some(key) if !extract.verifies(&key) => Err(FileError::UnsignedExtract(path.into())),
            _ => Ok(extract),
        }
    }
}
