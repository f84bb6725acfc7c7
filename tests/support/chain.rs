//! A mock EVM node with one token, which can reproduce the quirks of RPC providers.

use std::sync::{Arc, Mutex, MutexGuard};

use cedulon_x402::{
    chain::{AUTHORIZATION_CANCELED, AUTHORIZATION_USED, TRANSFER},
    evm::{Address, KNOWN_TOKENS, Word},
};
use serde_json::{Value, json};

use super::{
    http::{self, MockResponse},
    x402::word_from_u64,
};

pub(crate) const USDC: Address = KNOWN_TOKENS[1].address;
/// The API key in the node's URL path, where providers put it.
pub(crate) const API_KEY: &str = "Zq7apikeyThatMustStaySecret";

/// A hook that receives each method and its parameters, and may override the node's response.
pub(crate) type ProviderHook = Box<dyn FnMut(&str, &Value) -> Option<MockResponse> + Send>;

pub(crate) struct Ledger {
    pub token: Address,
    /// Each block's time, in seconds.
    pub block_times: Vec<u64>,
    /// The number of trailing blocks that are not finalized.
    pub unfinalized_block_count: usize,
    /// The event logs. Each block has at most one transaction.
    pub logs: Vec<Log>,
    /// Whether logs include `blockTimestamp`.
    pub has_log_timestamps: bool,
    /// A block whose logs `eth_getLogs` silently omits.
    pub omitted_block: Option<u64>,
    pub provider_hook: ProviderHook,
}

#[derive(Clone, Copy)]
pub(crate) struct Log {
    pub block: u64,
    pub index: u64,
    pub topics: [Word; 3],
    pub value: Option<u64>,
}

#[derive(Clone)]
pub(crate) struct MockChain {
    pub url: String,
    ledger: Arc<Mutex<Ledger>>,
}

impl MockChain {
    /// Starts a chain with Base Sepolia's id, whose first block has the Unix time `seconds`.
    pub(crate) fn start(seconds: u64) -> Self {
        let ledger = Arc::new(Mutex::new(Ledger {
            token: USDC,
            block_times: vec![seconds],
            unfinalized_block_count: 0,
            logs: Vec::new(),
            has_log_timestamps: true,
            omitted_block: None,
            provider_hook: Box::new(|_, _| None),
        }));
        let server_ledger = ledger.clone();
        let host = http::serve(move |request| {
            let call: Value = serde_json::from_slice(&request.body).unwrap();
            let (method, params) = (call["method"].as_str().unwrap(), &call["params"]);
            let mut ledger = server_ledger.lock().unwrap();
            let hook_response = (ledger.provider_hook)(method, params);
            hook_response.or_else(|| {
                Some(MockResponse::new(
                    200,
                    json!({"id": 1, "result": ledger.handle_rpc(method, params)}),
                ))
            })
        });
        Self {
            url: format!("http://{host}/v2/{API_KEY}"),
            ledger,
        }
    }

    pub(crate) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }
}

pub(crate) fn rpc_error(status: u16, code: i32, message: &str) -> Option<MockResponse> {
    Some(MockResponse::new(
        status,
        json!({"id": 1, "error": {"code": code, "message": message}}),
    ))
}

pub(crate) fn parse_hex_quantity(hex: &Value) -> u64 {
    u64::from_str_radix(&hex.as_str().unwrap()[2..], 16).unwrap()
}

impl Ledger {
    /// Appends an empty block, and returns its number.
    pub(crate) fn mine_block(&mut self, seconds: u64) -> u64 {
        self.block_times
            .push(seconds.max(self.block_times[self.block_times.len() - 1]));
        self.block_times.len() as u64 - 1
    }

    /// Mines a transfer, with an authorization if `nonce` is set, and returns the transaction hash.
    pub(crate) fn transfer(
        &mut self,
        seconds: u64,
        (from, to): (Address, Address),
        value: u64,
        nonce: Option<Word>,
    ) -> Word {
        let block = self.mine_block(seconds);
        let used = nonce.map(|nonce| ([*AUTHORIZATION_USED, from.into_word(), nonce], None));
        let logs = used
            .into_iter()
            .chain([([*TRANSFER, from.into_word(), to.into_word()], Some(value))]);
        self.logs
            .extend((0..).zip(logs).map(|(index, (topics, value))| Log {
                block,
                index,
                topics,
                value,
            }));
        word_from_u64(block)
    }

    pub(crate) fn cancel_authorization(&mut self, seconds: u64, authorizer: Address, nonce: Word) {
        let (block, topics) = (
            self.mine_block(seconds),
            [*AUTHORIZATION_CANCELED, authorizer.into_word(), nonce],
        );
        self.logs.push(Log {
            block,
            index: 0,
            topics,
            value: None,
        });
    }

    fn handle_rpc(&self, method: &str, params: &Value) -> Value {
        match method {
            "eth_chainId" => json!("0x14a34"),
            "eth_getBlockByNumber" => {
                let block = self.resolve_block_tag(&params[0]);
                let time = self.block_times.get(block as usize);
                json!(time.map(|time| json!({"number": format_hex_quantity(block), "hash": word_from_u64(block), "timestamp": format_hex_quantity(*time)})))
            }
            "eth_getTransactionReceipt" => {
                let transaction: Word = params[0].as_str().unwrap().parse().unwrap();
                let logs = self
                    .logs
                    .iter()
                    .rev()
                    .skip_while(|log| word_from_u64(log.block) != transaction);
                let logs: Vec<_> = logs
                    .take_while(|log| word_from_u64(log.block) == transaction)
                    .map(|log| self.log_to_json(log))
                    .collect();
                json!((!logs.is_empty()).then(|| json!({"status": "0x1", "logs": logs})))
            }
            "eth_getLogs" => self.filter_logs(&params[0]),
            "eth_call" => self.handle_eth_call(&params[0], self.resolve_block_tag(&params[1])),
            _ => panic!("{method}"),
        }
    }

    fn resolve_block_tag(&self, tag: &Value) -> u64 {
        match tag.as_str().unwrap() {
            "latest" => self.block_times.len() as u64 - 1,
            "finalized" => {
                (self.block_times.len() - 1).saturating_sub(self.unfinalized_block_count) as u64
            }
            _ => parse_hex_quantity(tag),
        }
    }

    fn filter_logs(&self, filter: &Value) -> Value {
        let blocks =
            parse_hex_quantity(&filter["fromBlock"])..=parse_hex_quantity(&filter["toBlock"]);
        let matches_topic = |requested: &Value, topic: Word| {
            requested.is_null() || requested.to_string().contains(&topic.to_string())
        };
        let logs = self.logs.iter().filter(|log| {
            blocks.contains(&log.block)
                && self.omitted_block != Some(log.block)
                && (0..3).all(|index| matches_topic(&filter["topics"][index], log.topics[index]))
        });
        logs.map(|log| self.log_to_json(log)).collect()
    }

    fn handle_eth_call(&self, call: &Value, block: u64) -> Value {
        if call["to"] != format!("{:#x}", self.token) {
            return json!("0x");
        }
        let data = call["data"].as_str().unwrap();
        let argument = |index: usize| {
            format!("0x{}", &data[10 + 64 * index..][..64])
                .parse::<Word>()
                .unwrap()
        };
        let logs = self.logs.iter().filter(|log| log.block <= block);
        let sum_transfers = |topic_index: usize| -> u64 {
            let account = argument(0);
            logs.clone()
                .filter(|log| log.topics[topic_index] == account)
                .filter_map(|log| log.value)
                .sum()
        };
        json!(word_from_u64(match &data[..10] {
            "0x313ce567" => 2,
            "0x70a08231" => sum_transfers(2) - sum_transfers(1),
            "0xe94a0102" => logs
                .clone()
                .any(|log| log.topics[1..] == [argument(0), argument(1)])
                .into(),
            selector => panic!("{selector}"),
        }))
    }

    pub(crate) fn log_to_json(&self, log: &Log) -> Value {
        let mut json = json!({
            "address": format!("{:#x}", self.token), "topics": log.topics,
            "data": log.value.map_or("0x".into(), |value| word_from_u64(value).to_string()),
            "blockNumber": format_hex_quantity(log.block), "blockHash": word_from_u64(log.block), "transactionHash": word_from_u64(log.block),
            "transactionIndex": "0x0", "logIndex": format_hex_quantity(log.index), "removed": false,
        });
        if self.has_log_timestamps {
            json["blockTimestamp"] =
                format_hex_quantity(self.block_times[log.block as usize]).into();
        }
        json
    }
}

fn format_hex_quantity(number: u64) -> String {
    format!("{number:#x}")
}
