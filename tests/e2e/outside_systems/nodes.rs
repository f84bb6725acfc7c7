//! Polling a node for new blocks, and retrying its errors.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use cedulon_witness::audit::Follower;
use cedulon_x402::{
    chain::Node,
    evm::{Address, Network},
};
use serde_json::{Value, json};

use super::create_follower;
use crate::support::{
    self,
    chain::{MockChain, parse_hex_quantity, rpc_error},
    http::MockResponse,
    paying::PayingGate,
    x402::word_from_u64,
};

/// A follower of a chain whose provider limits `eth_getLogs` to 10 blocks.
struct FollowerFixture {
    gate: PayingGate,
    chain: MockChain,
    follower: Follower,
    log_request_count: Arc<AtomicU64>,
    /// Blocks from this number on have the hashes of another fork.
    fork_start: Arc<AtomicU64>,
}

impl FollowerFixture {
    /// The chain has 600 blocks that are not final, and the follower has read them.
    fn new() -> Self {
        // The gate polls its own chain, so that only the follower's requests are counted.
        let (gate, _) = PayingGate::start_on_chain(&[]);
        let chain = MockChain::start(1_700_000_000);
        let log_request_count = Arc::new(AtomicU64::new(0));
        let fork_start = Arc::new(AtomicU64::new(u64::MAX));
        let (request_count, first_forked) = (log_request_count.clone(), fork_start.clone());
        chain.ledger().provider_hook = Box::new(move |method, params| match method {
            "eth_getLogs" => {
                request_count.fetch_add(1, SeqCst);
                let span = parse_hex_quantity(&params[0]["toBlock"])
                    - parse_hex_quantity(&params[0]["fromBlock"])
                    + 1;
                rpc_error(400, -32600, "up to a 10 block range").filter(|_| span > 10)
            }
            "eth_getBlockByNumber" if params[0].as_str()?.starts_with("0x") => {
                let block = parse_hex_quantity(&params[0]);
                let header = json!({"number": block, "hash": word_from_u64(!block), "timestamp": 1_700_000_000});
                (block >= first_forked.load(SeqCst))
                    .then(|| MockResponse::new(200, json!({"result": header})))
            }
            _ => None,
        });
        let fixture = Self {
            follower: create_follower(&gate, &chain, None),
            gate,
            chain,
            log_request_count,
            fork_start,
        };
        fixture.mine_blocks(600);
        fixture.poll_alerts();
        fixture
    }

    fn mine_blocks(&self, block_count: usize) {
        let mut ledger = self.chain.ledger();
        (0..block_count).for_each(|_| _ = ledger.mine_block(0));
        ledger.unfinalized_block_count += block_count;
    }

    /// Mines a transfer that has no receipt, and returns its block's number.
    fn mine_unreceipted_transfer(&self, amount: u64) -> u64 {
        let mut ledger = self.chain.ledger();
        ledger.transfer(0, (self.gate.wallet, Address::default()), amount, None);
        ledger.unfinalized_block_count += 1;
        ledger.block_times.len() as u64 - 1
    }

    /// Polls once, and returns the event and the amount of each alert.
    fn poll_alerts(&self) -> Vec<String> {
        let alerts = Mutex::new(Vec::new());
        let result = self.follower.check_payments(&|alert| {
            let amount = alert
                .problem
                .amount
                .as_ref()
                .unwrap_or(&alert.problem.detail);
            alerts
                .lock()
                .unwrap()
                .push(format!("{:?} {amount}", alert.event));
        });
        result.unwrap();
        alerts.into_inner().unwrap()
    }
}

#[test]
fn an_idle_poll_reads_only_new_blocks() {
    let fixture = FollowerFixture::new();
    assert!(fixture.log_request_count.swap(0, SeqCst) >= 60);
    for _ in 0..10 {
        fixture.mine_blocks(5);
        fixture.chain.ledger().unfinalized_block_count = 600;
        assert_eq!(fixture.poll_alerts(), [""; 0]);
    }
    let request_count = fixture.log_request_count.load(SeqCst);
    assert!(request_count <= 40, "{request_count} requests in 10 polls");
}

#[test]
fn a_deep_reorganization_replaces_the_cached_rows() {
    let fixture = FollowerFixture::new();
    let block = fixture.mine_unreceipted_transfer(7000);
    assert_eq!(fixture.poll_alerts(), ["Raised 7000"]);
    for _ in 0..5 {
        fixture.mine_blocks(20);
        assert_eq!(fixture.poll_alerts(), [""; 0]);
    }
    fixture.fork_start.store(block, SeqCst);
    {
        let mut ledger = fixture.chain.ledger();
        let log = ledger.logs.last_mut().unwrap();
        (log.block, log.value) = (block + 1, Some(9000));
    }
    fixture.mine_blocks(1);
    assert_eq!(fixture.poll_alerts(), ["Raised 9000", "Withdrawn 7000"]);
}

#[test]
fn a_log_that_a_lagging_node_omits_is_found_by_the_next_poll() {
    let fixture = FollowerFixture::new();
    let block = fixture.mine_unreceipted_transfer(7000);
    fixture.chain.ledger().omitted_block = Some(block);
    assert_eq!(fixture.poll_alerts(), [""; 0]);
    fixture.chain.ledger().omitted_block = None;
    assert_eq!(fixture.poll_alerts(), ["Raised 7000"]);
}

#[test]
fn a_log_that_is_missing_from_the_cache_is_found_when_its_block_is_final() {
    let fixture = FollowerFixture::new();
    let block = fixture.mine_unreceipted_transfer(7000);
    fixture.chain.ledger().omitted_block = Some(block);
    fixture.mine_blocks(50);
    assert_eq!(fixture.poll_alerts(), [""; 0]);
    fixture.chain.ledger().omitted_block = None;
    fixture.chain.ledger().unfinalized_block_count = 0;
    assert_eq!(fixture.poll_alerts(), ["Raised 7000"]);
}

#[test]
fn one_node_error_with_an_unfamiliar_code_does_not_end_an_extract() {
    let (wallet, payee) = (Address::repeat_byte(1), Address::repeat_byte(2));
    let failures = [
        rpc_error(200, -32001, "that block is not known here"),
        rpc_error(400, -32602, "unknown block"),
        Some(MockResponse::new(200, "<html>maintenance</html>")),
    ];
    let methods = [
        "eth_chainId",
        "eth_getBlockByNumber",
        "eth_call",
        "eth_getLogs",
    ];
    for failure in failures {
        let (chain, dir) = (
            MockChain::start(1_700_000_000),
            tempfile::tempdir().unwrap(),
        );
        support::write_key(dir.path(), "key", 1);
        let mut ledger = chain.ledger();
        ledger.transfer(1_700_000_001, (payee, wallet), 900, None);
        ledger.transfer(1_700_000_010, (wallet, payee), 700, Some(word_from_u64(1)));
        ledger.mine_block(1_700_000_030);
        let mut pending_methods = Vec::from(methods);
        ledger.provider_hook = Box::new(move |method, _: &Value| {
            let index = pending_methods.iter().position(|name| *name == method)?;
            pending_methods.remove(index);
            failure.clone()
        });
        drop(ledger);
        let arguments = format!(
            "extract evm --rpc {} --asset USDC --account {wallet} --from 1700000005000 \
             --to 1700000020000 --key key --out extract.json --json",
            chain.url
        );
        let run = support::run_witness(dir.path(), arguments.split(' '));
        assert_eq!(
            run.assert_exit_status(0).parse_json()["found"]["authorized"],
            1
        );
    }
}

#[test]
fn a_node_error_that_is_known_to_be_permanent_is_not_retried() {
    for mut failure in [
        rpc_error(401, -32000, "invalid key"),
        rpc_error(200, -32601, "no such method"),
        rpc_error(200, -32602, "invalid argument 0"),
        rpc_error(200, 3, "execution reverted"),
        rpc_error(200, -32000, "missing trie node"),
        Some(MockResponse::new(404, "")),
    ] {
        let chain = MockChain::start(0);
        chain.ledger().provider_hook = Box::new(move |_, _| failure.take());
        let node = Node::new(&chain.url).unwrap();
        assert!(node.fetch_network(None).is_err());
        assert_eq!(node.fetch_network(None).unwrap(), Network(84532));
    }
}
