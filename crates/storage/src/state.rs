//! The state directory: what a program persists outside its data directory.
//!
//! A stale copy of a data directory cannot be detected from its own contents. A witness, a gate and
//! a client therefore each store a small record in a second directory, which a backup or restore of
//! the data does not affect. The state directory contains no secret, and is organized by role and
//! public key.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    io::ErrorKind,
    os::unix::ffi::OsStrExt,
    path::{self, Path, PathBuf},
};

use cedulon_core::format::PublicKey;

use crate::{
    disk,
    disk::{Access, DiskError},
};

/// The file in a data directory that lists its state directories, one per line, most recent first.
const STATE_PATHS_FILE: &str = "state-folder";
const MAX_LIST_BYTES: u64 = 1 << 20;

/// The reason why there is no usable state directory.
#[derive(Debug, thiserror::Error)]
pub enum StateError {
    /// No environment variable specifies a directory.
    #[error("there is no state directory: set WITNESS_STATE to a persistent directory")]
    Unset,
    /// The state directory is inside the data directory, so a copy of the data would include it.
    #[error(
        "the state directory {} is inside the data directory {}: set WITNESS_STATE to a persistent directory outside it",
        state.display(),
        data.display()
    )]
    InsideData {
        /// The state directory.
        state: PathBuf,
        /// The data directory.
        data: PathBuf,
    },
    /// The state directory is not writable.
    #[error(
        "cannot use the state directory; set WITNESS_STATE to a persistent, writable directory: {0}"
    )]
    Unwritable(#[from] DiskError),
}

/// The kind of program that owns a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StateRole {
    /// A witness, keyed by its own key.
    Witness,
    /// A gate, keyed by its issuer key.
    Gate,
    /// A client of a witness, keyed by that witness's key.
    Client,
}

/// The directory in which programs persist the latest position of a log or of books.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StateDirectory {
    path: PathBuf,
    /// The other existing state directories that the data directory has used.
    previous_paths: Vec<PathBuf>,
}

impl StateDirectory {
    /// Returns the state directory at `path`, which is created on first use.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            previous_paths: Vec::new(),
        }
    }

    /// Returns the default for a program with no data directory: `$WITNESS_STATE`, else systemd's
    /// `$STATE_DIRECTORY`, `$XDG_STATE_HOME/witness` or `~/.local/state/witness`.
    ///
    /// # Errors
    ///
    /// Returns [`StateError::Unset`] if none of these variables is set.
    pub fn from_environment() -> Result<Self, StateError> {
        select_directory(&|name| env::var_os(name), None)
    }

    /// Returns the default for a server. Unless `$WITNESS_STATE` is set, the directory that
    /// `data_dir` last used takes precedence if it exists, so that a manual start finds the state
    /// of the service.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`Self::from_environment`] and [`Self::attach_to`].
    pub fn for_data_directory(data_dir: &Path) -> Result<Self, StateError> {
        select_directory(&|name| env::var_os(name), Some(data_dir))?.attach_to(data_dir)
    }

    /// Records this directory in `data_dir` as the last used, and returns it with its path
    /// resolved. The state directories that `data_dir` used before stay recorded while they exist.
    ///
    /// # Errors
    ///
    /// Returns [`StateError::InsideData`] if this directory is inside `data_dir`, and
    /// [`StateError::Unwritable`] on an I/O error.
    pub fn attach_to(self, data_dir: &Path) -> Result<Self, StateError> {
        let (state_dir, data_dir) = (resolve_path(&self.path)?, resolve_path(data_dir)?);
        if state_dir.starts_with(&data_dir) {
            return Err(StateError::InsideData {
                state: state_dir,
                data: data_dir,
            });
        }
        disk::create_dir(&state_dir)?;
        let used_paths = read_used_paths(&data_dir);
        let is_recorded = used_paths.first() == Some(&state_dir);
        let previous_paths = Vec::from_iter(
            used_paths
                .into_iter()
                .filter(|path| *path != state_dir && path.is_dir()),
        );
        if !is_recorded {
            let lines = [&state_dir].into_iter().chain(&previous_paths);
            let lines = Vec::from_iter(lines.flat_map(|path| [path.as_os_str().as_bytes(), b"\n"]));
            disk::create_dir(&data_dir)?;
            disk::replace(
                &data_dir.join(STATE_PATHS_FILE),
                &lines.concat(),
                Access::Shared,
            )?;
        }
        Ok(Self {
            path: state_dir,
            previous_paths,
        })
    }

    /// Returns the path of the directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the subdirectory for `role` and `key`, and creates it if it is missing.
    ///
    /// # Errors
    ///
    /// Returns [`StateError::Unwritable`] if the subdirectory cannot be created.
    pub fn ensure_dir(&self, role: StateRole, key: &PublicKey) -> Result<PathBuf, StateError> {
        let dir = self.path.join(build_relative_path(role, key));
        disk::create_dir(&dir)?;
        Ok(dir)
    }

    /// Returns the existing directories of `role` and `key` in the state directories that the data
    /// directory used before. Their records can prove that a copy is old, but not that it is the latest.
    pub fn list_previous_dirs(&self, role: StateRole, key: &PublicKey) -> Vec<PathBuf> {
        let relative_path = build_relative_path(role, key);
        let dirs = self
            .previous_paths
            .iter()
            .map(|path| path.join(&relative_path));
        dirs.filter(|dir| dir.is_dir()).collect()
    }
}

fn build_relative_path(role: StateRole, key: &PublicKey) -> PathBuf {
    let role = match role {
        StateRole::Witness => "witness",
        StateRole::Gate => "gate",
        StateRole::Client => "client",
    };
    Path::new(role).join(key.to_string().trim_start_matches("did:key:"))
}

fn select_directory(
    get_variable: &dyn Fn(&str) -> Option<OsString>,
    data_dir: Option<&Path>,
) -> Result<StateDirectory, StateError> {
    let get_non_empty = |name| get_variable(name).filter(|value| !value.is_empty());
    let get_absolute_path = |name| {
        get_non_empty(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    // A systemd unit often stores its data in its state directory, and may list a second one for
    // this state.
    let from_systemd = || {
        let data_dir = data_dir.and_then(|data_dir| resolve_path(data_dir).ok());
        env::split_paths(&get_non_empty("STATE_DIRECTORY")?).find(|dir| {
            let is_inside = |data_dir| resolve_path(dir).is_ok_and(|dir| dir.starts_with(data_dir));
            !data_dir.as_ref().is_some_and(is_inside)
        })
    };
    get_non_empty("WITNESS_STATE")
        .map(PathBuf::from)
        .or_else(|| {
            read_used_paths(data_dir?)
                .into_iter()
                .next()
                .filter(|dir| dir.is_dir())
        })
        .or_else(from_systemd)
        .or_else(|| Some(get_absolute_path("XDG_STATE_HOME")?.join("witness")))
        .or_else(|| Some(get_absolute_path("HOME")?.join(".local/state/witness")))
        .map(StateDirectory::new)
        .ok_or(StateError::Unset)
}

fn read_used_paths(data_dir: &Path) -> Vec<PathBuf> {
    let bytes = disk::read(&data_dir.join(STATE_PATHS_FILE), MAX_LIST_BYTES).unwrap_or_default();
    let lines = bytes
        .split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty());
    lines.map(|line| OsStr::from_bytes(line).into()).collect()
}

/// Returns `path` as an absolute path, with symlinks resolved in the prefix that exists.
fn resolve_path(path: &Path) -> Result<PathBuf, DiskError> {
    let path = path::absolute(path).map_err(disk::with_path_context(path))?;
    match (fs::canonicalize(&path), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
            Ok(resolve_path(parent)?.join(name))
        }
        (result, ..) => result.map_err(disk::with_path_context(&path)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select_state_path(variables: &[(&str, &Path)], data: &Path) -> Result<PathBuf, StateError> {
        let get_variable = |name: &str| {
            let entry = variables.iter().find(|(key, _)| *key == name);
            entry.map(|(_, value)| value.into())
        };
        Ok(select_directory(&get_variable, Some(data))?
            .attach_to(data)?
            .path)
    }

    #[test]
    fn environment_variables_apply_in_order_of_precedence() {
        let root = tempfile::tempdir().unwrap();
        let build_path = |name| root.path().canonicalize().unwrap().join(name);
        let [explicit, systemd, xdg, home] = ["own", "systemd", "xdg", "home"].map(build_path);
        let variables = [
            ("WITNESS_STATE", &*explicit),
            ("STATE_DIRECTORY", &systemd),
            ("XDG_STATE_HOME", &xdg),
            ("HOME", &home),
        ];
        let expected = [
            explicit.clone(),
            systemd.clone(),
            xdg.join("witness"),
            home.join(".local/state/witness"),
        ];
        for (first_index, expected) in expected.iter().enumerate() {
            let data = root.path().join(format!("data-{first_index}"));
            assert_eq!(
                &select_state_path(&variables[first_index..], &data).unwrap(),
                expected
            );
        }
        let unset = select_state_path(&[], &build_path("data"));
        assert!(matches!(unset, Err(StateError::Unset)));
    }

    #[test]
    fn the_last_used_directory_takes_precedence_while_it_exists() {
        let root = tempfile::tempdir().unwrap();
        let [data, systemd, home] = ["data", "systemd", "home"].map(|name| root.path().join(name));
        let service_path = select_state_path(&[("STATE_DIRECTORY", &systemd)], &data).unwrap();
        assert_eq!(
            select_state_path(&[("HOME", &home)], &data).unwrap(),
            service_path
        );

        fs::remove_dir(&systemd).unwrap();
        let moved = select_state_path(&[("HOME", &home)], &data).unwrap();
        assert!(moved.ends_with("home/.local/state/witness"));
    }

    #[test]
    fn the_state_directory_is_never_inside_the_data_directory_even_through_a_symlink() {
        let root = tempfile::tempdir().unwrap();
        let [data, link, second] = ["data", "link", "second"].map(|name| root.path().join(name));
        fs::create_dir(&data).unwrap();
        std::os::unix::fs::symlink(&data, &link).unwrap();
        for inside in [data.clone(), data.join("a/b"), link.join("state")] {
            let result = select_state_path(&[("WITNESS_STATE", &inside)], &data);
            assert!(matches!(result, Err(StateError::InsideData { .. })));
        }
        let both = env::join_paths([&data, &second]).unwrap();
        let from_systemd = select_state_path(&[("STATE_DIRECTORY", both.as_ref())], &data).unwrap();
        assert!(from_systemd.ends_with("second"));
    }
}
