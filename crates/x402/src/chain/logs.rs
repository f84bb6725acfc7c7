use std::collections::TryReserveError;

use alloy_primitives::address;
use foldhash::{HashMap, HashSet};

use super::{Action, Event, LogsError};
use crate::evm::{Address, U256, Word};

/// This contract emits a native transfer log between `AuthorizationUsed` and its `Transfer`.
const ARC_USDC: Address = address!("3600000000000000000000000000000000000000");

/// The token logs of one chain, from any number of responses, in any order, possibly overlapping.
///
/// Each log uses 160 bytes, regardless of the size of its JSON.
#[derive(Debug, Default)]
pub struct Logs {
    pub(super) logs: Vec<Log>,
    /// Logs that a reorganization removed, as block hash and index.
    pub(super) removed: HashSet<(u64, u64)>,
    pub(super) block_seconds: HashMap<u64, u64>,
    pub(super) network: Option<String>,
    pub(super) is_out_of_memory: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Log {
    pub block: u64,
    pub index: u64,
    /// Enough bits of the block's hash to distinguish forks.
    pub block_hash: u64,
    pub transaction: Word,
    pub asset: Address,
    pub from: Address,
    pub kind: LogKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LogKind {
    Used { nonce: Word },
    Canceled { nonce: Word },
    Transfer { to: Address, value: U256 },
}

impl Logs {
    /// Appends `log`, growing the capacity by a quarter. Returns an error instead of aborting if
    /// allocation fails.
    pub(super) fn push(&mut self, log: Log) -> Result<(), TryReserveError> {
        if self.logs.len() == self.logs.capacity() {
            let reserved = self.logs.try_reserve_exact(self.logs.len() / 4 + 16);
            self.is_out_of_memory = reserved.is_err();
            reserved?;
        }
        self.logs.push(log);
        Ok(())
    }

    /// Returns the number of `AuthorizationUsed` logs, including duplicates.
    pub(crate) fn authorization_count(&self) -> usize {
        self.logs
            .iter()
            .filter(|log| matches!(log.kind, LogKind::Used { .. }))
            .count()
    }

    /// Returns the `network` member of the JSON, if any. A node's own responses have none.
    pub fn network(&self) -> Option<&str> {
        self.network.as_deref()
    }

    /// Returns the deduplicated events in chain order, with each authorization joined to its
    /// transfer.
    ///
    /// # Errors
    ///
    /// Returns [`LogsError`] if two logs conflict.
    #[doc(hidden)]
    pub fn events(&mut self) -> Result<impl Iterator<Item = Event> + '_, LogsError> {
        self.logs
            .retain(|log| !self.removed.contains(&(log.block_hash, log.index)));
        self.logs.sort_unstable_by_key(|log| (log.block, log.index));
        self.logs.dedup();
        let conflict = self.logs.array_windows().find(|[log, next]| {
            log.block == next.block
                && (log.index == next.index || log.block_hash != next.block_hash)
        });
        if let Some([log, next]) = conflict {
            let is_one_block =
                log.block_hash == next.block_hash && log.transaction != next.transaction;
            return Err(if is_one_block {
                LogsError::IndexPerTransaction(log.block)
            } else {
                LogsError::Conflict(log.block)
            });
        }

        let block_seconds = &self.block_seconds;
        let mut logs = self.logs.iter().peekable();
        Ok(std::iter::from_fn(move || {
            let log = logs.next()?;
            let transfer = logs.next_if(|next| log.authorizes(next));
            let action = match (log.kind, transfer.map(|transfer| transfer.kind)) {
                (LogKind::Used { nonce }, Some(LogKind::Transfer { to, value })) => {
                    Action::Settled { nonce, to, value }
                }
                (LogKind::Used { nonce }, _) => Action::Unjoined { nonce },
                (LogKind::Canceled { nonce }, _) => Action::Cancelled { nonce },
                (LogKind::Transfer { to, value }, _) => Action::Transferred { to, value },
            };
            let seconds = block_seconds.get(&log.block);
            Some(Event {
                asset: log.asset,
                from: log.from,
                action,
                transaction: log.transaction,
                block: log.block,
                log_index: transfer.unwrap_or(log).index,
                timestamp_ms: seconds.map(|seconds| seconds.saturating_mul(1000)),
            })
        }))
    }
}

impl Log {
    fn authorizes(&self, next: &Self) -> bool {
        let max_distance = if self.asset == ARC_USDC { 2 } else { 1 };
        let distance = next.index.saturating_sub(self.index);
        matches!(
            (self.kind, next.kind),
            (LogKind::Used { .. }, LogKind::Transfer { .. })
        ) && (1..=max_distance).contains(&distance)
            && (self.block, self.transaction, self.asset, self.from)
                == (next.block, next.transaction, next.asset, next.from)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::chain::{AUTHORIZATION_CANCELED, AUTHORIZATION_USED, TRANSFER};

    fn make_word(number: u64) -> Word {
        U256::from(number).into()
    }

    fn make_log(topic: Word, index: u64, from: u64) -> Value {
        json!({
            "address": Address::repeat_byte(9), "topics": [topic, make_word(from), make_word(7)],
            "data": if topic == *TRANSFER { make_word(5).to_string() } else { "0x".into() },
            "blockNumber": "0x2", "blockHash": Word::new([2; 32]), "transactionHash": make_word(3),
            "logIndex": format!("{index:#x}"), "removed": false,
        })
    }

    fn parse_actions(json: &str) -> Result<Vec<Action>, LogsError> {
        let mut logs = Logs::default();
        logs.read(json.as_bytes())?;
        Ok(logs.events()?.map(|event| event.action).collect())
    }

    #[test]
    fn authorization_joins_only_the_next_transfer_of_the_same_payer() {
        let mut logs = vec![
            make_log(*AUTHORIZATION_USED, 0, 1),
            make_log(*TRANSFER, 1, 1),
            make_log(*TRANSFER, 2, 1),
            make_log(*AUTHORIZATION_USED, 3, 1),
            make_log(*TRANSFER, 4, 2),
            make_log(*AUTHORIZATION_USED, 5, 1),
            make_log(*TRANSFER, 7, 1),
            make_log(*AUTHORIZATION_CANCELED, 8, 1),
            make_log(*TRANSFER, 9, 1),
            make_log(make_word(1), 10, 1),
        ];
        let (nonce, value) = (make_word(7), U256::from(5));
        let to = Address::from_word(nonce);
        let (plain, unjoined) = (
            Action::Transferred { to, value },
            Action::Unjoined { nonce },
        );
        let settled = Action::Settled { nonce, to, value };
        let cancelled = Action::Cancelled { nonce };
        let expected = [
            settled, plain, unjoined, plain, unjoined, plain, cancelled, plain,
        ];
        for seed in 0..20 {
            fastrand::Rng::with_seed(seed).shuffle(&mut logs);
            let pages = format!(
                "\u{feff}{}\r\n{}",
                json!({"result": logs[..7]}),
                json!(logs[4..])
            );
            assert_eq!(parse_actions(&pages).unwrap(), expected);
        }
    }

    #[test]
    fn arcs_native_transfer_log_does_not_separate_an_authorization_from_its_transfer() {
        let mut logs = [(*AUTHORIZATION_USED, 0), (*TRANSFER, 1), (*TRANSFER, 2)]
            .map(|(topic, index)| make_log(topic, index, 1));
        for log in &mut logs {
            log["address"] = json!(ARC_USDC);
        }
        logs[1]["address"] = json!(format!("0x{}e", "f".repeat(39)));
        let (nonce, value) = (make_word(7), U256::from(5));
        let to = Address::from_word(nonce);
        for logs in [json!(logs), json!([logs[0], logs[2]])] {
            let actions = parse_actions(&logs.to_string()).unwrap();
            assert_eq!(actions, [Action::Settled { nonce, to, value }]);
        }
    }

    #[test]
    fn a_removed_log_cancels_its_previous_copy() {
        let mut removed = make_log(*TRANSFER, 0, 1);
        removed["removed"] = true.into();
        let logs = json!([make_log(*TRANSFER, 0, 1), removed]);
        assert_eq!(parse_actions(&logs.to_string()).unwrap(), []);
    }

    #[test]
    fn block_headers_supply_log_timestamps() {
        let mut logs = Logs::default();
        let response = json!([make_log(*TRANSFER, 0, 1)]).to_string();
        logs.read(response.as_bytes()).unwrap();
        assert_eq!(logs.events().unwrap().next().unwrap().timestamp_ms, None);
        logs.read(&br#"{"result": {"number": "0x2", "timestamp": "0x10"}}"#[..])
            .unwrap();
        let event = logs.events().unwrap().next().unwrap();
        assert_eq!(event.timestamp_ms, Some(16_000));
    }

    #[test]
    fn a_truncated_or_invalid_response_is_an_error() {
        let complete = json!({"result": [make_log(*TRANSFER, 0, 1)]}).to_string();
        let with_member = |name: &str, value: Value| {
            let mut other = make_log(*TRANSFER, 1, 1);
            other[name] = value;
            format!("{complete}{}", json!([other]))
        };
        for (json, cause) in [
            (complete[..complete.len() - 2].to_owned(), "EOF"),
            (
                format!(r#"{complete}{{"error":{{"message":"too wide"}}}}"#),
                "too wide",
            ),
            (format!(r#"{complete}{{"result":null}}"#), "null"),
            (
                format!(r#"{complete}{{"message":"rate limit"}}"#),
                "no eth_getLogs",
            ),
            (with_member("blockNumber", Value::Null), "blockNumber"),
            (with_member("data", "0x".into()), "data"),
            (
                with_member("blockHash", json!(Word::new([4; 32]))),
                "block 2",
            ),
            (String::new(), "no eth_getLogs"),
        ] {
            let error = parse_actions(&json).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
        assert_eq!(parse_actions(r#"{"result":[]}"#).unwrap(), []);
    }
}
