//! Obtains the witnesses' responses, over the network or from a directory of saved responses.

use cedulon_client::{Client, ClientError};
use cedulon_core::{
    format::PublicKey,
    scitt::{EpochSelection, HistoryError, HistoryPageError::RequestFailed},
    tlog::ConsistencyProof,
};
use cedulon_storage::state::StateDirectory;

use super::error::JobError;
use crate::audit::{
    saved::SavedFolder,
    terms::{Evidence, Terms},
};

/// The source of a witness's responses.
#[derive(Debug, Clone)]
pub enum WitnessSource {
    /// The witness at this URL.
    Url(String),
    /// Several witnesses, in the order of [`Terms::witness_key`] and [`Terms::other_witnesses`].
    Urls(Vec<String>),
    /// Responses that a previous audit saved. The result is as of the time when they were fetched.
    Saved(SavedFolder),
}

/// A job's witness source, and the directories that store the responses.
pub(super) struct Witnesses<'a> {
    pub(super) source: Option<&'a WitnessSource>,
    pub(super) state: Option<&'a StateDirectory>,
    pub(super) save: Option<&'a SavedFolder>,
}

impl Witnesses<'_> {
    /// Adds the witnesses' responses for `selections` to `evidence`.
    pub(super) fn collect_responses(
        &self,
        terms: &Terms,
        selections: &[(PublicKey, EpochSelection)],
        evidence: &mut Evidence,
    ) -> Result<(), JobError> {
        let witnesses = terms.list_witness_keys();
        let is_single_witness = witnesses.len() == 1;
        for (index, keys) in witnesses.iter().enumerate() {
            let get_witness_directory = |directory: &SavedFolder| {
                if is_single_witness {
                    directory.clone()
                } else {
                    directory.for_witness(&keys[0])
                }
            };
            let save = self.save.map(get_witness_directory);
            let result = match self.source {
                None => return Ok(()),
                // Do not save these again, or an old history would appear to be the latest.
                Some(WitnessSource::Saved(directory)) => read_saved_responses(
                    &get_witness_directory(directory),
                    keys,
                    terms,
                    selections,
                    evidence,
                ),
                Some(WitnessSource::Url(url)) => {
                    self.query_witness((url, keys), terms, selections, save.as_ref(), evidence)
                }
                Some(WitnessSource::Urls(urls)) => self.query_witness(
                    (&urls[index], keys),
                    terms,
                    selections,
                    save.as_ref(),
                    evidence,
                ),
            };
            match result {
                // With several witnesses, one that does not respond only loses its vote.
                Err(error @ (JobError::Witness(_) | JobError::TreeHead(_)))
                    if !is_single_witness =>
                {
                    let history_error = create_history_error(error);
                    for (directory, (issuer, _)) in save.iter().cycle().zip(selections) {
                        directory.save_history(issuer, Err(&history_error))?;
                    }
                    evidence.histories.retain(|history| {
                        !history
                            .as_ref()
                            .is_ok_and(|history| keys.contains(&history.witness))
                    });
                    evidence.histories.push(Err(history_error));
                }
                result => result?,
            }
        }
        Ok(())
    }

    fn query_witness(
        &self,
        (url, keys): (&str, &[PublicKey]),
        terms: &Terms,
        selections: &[(PublicKey, EpochSelection)],
        save: Option<&SavedFolder>,
        evidence: &mut Evidence,
    ) -> Result<(), JobError> {
        let (client, mut cosigned) = (create_client(url, keys, self.state)?, Vec::new());
        // Fetch the tree head first, so that no history may be older than it.
        if terms.quorum.is_some() {
            let (path, head) = (Vec::new(), client.fetch_tree_head()?);
            cosigned.push(ConsistencyProof {
                old_size: 0,
                path,
                head,
            });
        }
        for (issuer, selection) in selections {
            let response = match client.fetch_selected_history(issuer, selection) {
                Ok(history) => Ok(history),
                Err(ClientError::History(invalid)) => Err(invalid),
                Err(error) if error.is_verification_failure() => Err(create_history_error(error)),
                Err(error) => return Err(error.into()),
            };
            if let Some(directory) = save {
                directory.save_history(issuer, response.as_ref())?;
            }
            for history in response.iter().filter(|_| terms.quorum.is_some()) {
                for (size, _) in history.trees() {
                    cosigned.push(client.fetch_extension(size)?);
                }
            }
            evidence.histories.push(response);
        }
        if let Some(directory) = save {
            cosigned
                .iter()
                .try_for_each(|proof| directory.save_cosigned(proof))?;
        }
        evidence.cosigned.extend(cosigned);
        Ok(())
    }
}

/// Returns a client for whichever of the pinned `keys` the witness currently presents.
pub fn create_client(
    url: &str,
    keys: &[PublicKey],
    state: Option<&StateDirectory>,
) -> Result<Client, ClientError> {
    let current = match keys {
        [only] => *only,
        _ => Client::fetch_presented_key(url)?,
    };
    let client = Client::new(
        url,
        if keys.contains(&current) {
            current
        } else {
            keys[0]
        },
    )?;
    Ok(match state {
        Some(state) => client.with_state(state.clone()),
        None => client,
    })
}

fn read_saved_responses(
    directory: &SavedFolder,
    keys: &[PublicKey],
    terms: &Terms,
    selections: &[(PublicKey, EpochSelection)],
    evidence: &mut Evidence,
) -> Result<(), JobError> {
    let issuers = selections.iter().map(|(issuer, _)| *issuer);
    evidence
        .histories
        .extend(directory.read_histories(keys, issuers)?);
    if terms.quorum.is_some() {
        evidence.cosigned.extend(directory.read_cosigned_heads()?);
    }
    Ok(())
}

fn create_history_error(cause: impl std::error::Error + Send + Sync + 'static) -> HistoryError {
    let (cause, pages) = (RequestFailed(Box::new(cause)), Vec::new());
    HistoryError {
        page: 1,
        cause,
        pages,
    }
}
