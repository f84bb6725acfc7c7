//! Names each follower's state file by its rail and account, so that the file survives renaming the
//! account's TOML table.

use std::{
    fs,
    path::{Path, PathBuf},
};

use cedulon_storage::{disk, stored};

use super::FollowerState;
use crate::audit::plan::{PlanError, account::Account, identity::AccountId};

/// Returns a path such as `eip155-8453.0x….json`. `account` must have a node.
pub(super) fn get_state_path(directory: &Path, account: &Account) -> PathBuf {
    let AccountId { rail, account } = account.get_id();
    directory.join(format!("{rail}.{account}.json").replace(':', "-"))
}

/// Renames each state file that is named after a table, as release 0.1.0 named them.
///
/// Such a file belongs to the account that pins its last signer or, if no account does, to the
/// table with its name.
///
/// # Errors
///
/// Fails if an account has no state and a file might be its state, since a new state would skip the
/// transfers since that file's last block.
pub(super) fn migrate_state_files(
    directory: &Path,
    accounts: &[&Account],
) -> Result<(), PlanError> {
    let (mut renames, mut unattributed_path) = (Vec::new(), None);
    for entry in fs::read_dir(directory).map_err(disk::with_path_context(directory))? {
        let path = entry.map_err(disk::with_path_context(directory))?.path();
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        // A table's name has no dot.
        let Some(table) = file_name
            .strip_suffix(".json")
            .filter(|stem| !stem.contains('.'))
        else {
            continue;
        };
        let signer =
            stored::read_record::<FollowerState>(&path)?.and_then(|state| state.books.last_signer);
        let by_signer = signer.and_then(|key| {
            accounts
                .iter()
                .find(|account| account.terms.pins_issuer(key))
        });
        match by_signer.or_else(|| accounts.iter().find(|account| account.name == table)) {
            Some(account) => renames.push((
                account.name != table,
                get_state_path(directory, account),
                path,
            )),
            None if signer.is_none() => unattributed_path = Some(path),
            None => {}
        }
    }
    // Of several files of one account, the one with its table's name is current, and sorts first.
    renames.sort();
    for (_, new_path, old_path) in renames {
        if !new_path.exists() {
            fs::rename(&old_path, &new_path).map_err(disk::with_path_context(&old_path))?;
            disk::sync_dir(directory)?;
        }
    }
    let without_state =
        (accounts.iter()).find(|account| !get_state_path(directory, account).exists());
    match unattributed_path.zip(without_state) {
        Some((path, account)) => Err(PlanError::UnattributedFollowerState {
            path,
            account: account.name.clone(),
        }),
        None => Ok(()),
    }
}
