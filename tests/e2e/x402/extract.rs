//! `witness extract evm` against a mock node with the quirks of RPC providers.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use cedulon_books::SignedExtract;
use cedulon_core::format::Signer;
use cedulon_x402::evm::{Address, Word};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    self, ProcessOutput,
    chain::{API_KEY, MockChain, ProviderHook, USDC, parse_hex_quantity, rpc_error},
    http::MockResponse,
    x402::word_from_u64,
};

const WALLET: Address = Address::repeat_byte(0xaa);
const SHOP: Address = Address::repeat_byte(0xbb);
const START: u64 = 1_700_000_000;
/// Block n has the time START + 2n, so this is blocks 100 to 499.
const WINDOW: (u64, u64) = ((START + 200) * 1000, (START + 1000) * 1000);

struct ExtractFixture {
    chain: MockChain,
    dir: TempDir,
}

impl ExtractFixture {
    /// Creates a chain where the wallet pays an amount equal to the block number: with an
    /// authorization in blocks 99, 100, 250, 499 and 500, and by plain transfer in block 300.
    fn new() -> Self {
        let (chain, dir) = (MockChain::start(START), TempDir::new().unwrap());
        support::write_key(dir.path(), "key", 1);
        let mut ledger = chain.ledger();
        for block in 1..600 {
            let (time, nonce) = (START + 2 * block, Some(word_from_u64(block)));
            match block {
                1 | 200 => _ = ledger.transfer(time, (SHOP, WALLET), 5000, None),
                99 | 100 | 250 | 499 | 500 => {
                    _ = ledger.transfer(time, (WALLET, SHOP), block, nonce)
                }
                300 => _ = ledger.transfer(time, (WALLET, SHOP), block, None),
                310 => _ = ledger.transfer(time, (WALLET, SHOP), 0, None),
                320 => ledger.cancel_authorization(time, WALLET, word_from_u64(block)),
                _ => _ = ledger.mine_block(time),
            }
        }
        drop(ledger);
        Self { chain, dir }
    }

    fn with_provider_hook(provider: ProviderHook) -> Self {
        let fixture = Self::new();
        fixture.chain.ledger().provider_hook = provider;
        fixture
    }

    fn run(&self, (from, to): (u64, u64), extra_args: &str) -> ProcessOutput {
        let args = format!(
            "extract evm --account {WALLET:#x} --from {from} --to {to} --key key --out out.json --json {extra_args}"
        );
        let run = ProcessOutput::capture(
            support::build_witness_command(self.dir.path())
                .args(args.split_whitespace())
                .env("WITNESS_RPC_URL", &self.chain.url),
        );
        assert!(!format!("{run:?}").contains(API_KEY), "{run:?}");
        support::assert_no_file_contains(self.dir.path(), &[API_KEY]);
        run
    }

    #[track_caller]
    fn assert_fails(&self, extra_args: &str, cause: &str) {
        self.run(WINDOW, extra_args)
            .assert_exit_status(2)
            .assert_output_contains(cause);
        assert!(!self.dir.path().join("out.json").exists());
    }

    #[track_caller]
    fn assert_extracts_all_rows(&self, extra_args: &str) -> Value {
        let report = self
            .run(WINDOW, &format!("--asset USDC {extra_args}"))
            .assert_exit_status(0)
            .parse_json();
        assert_eq!(
            report["found"],
            json!({"authorized": 3, "plainTransfers": 1, "emptyTransfers": 1})
        );
        assert!(!self.dir.path().join("out.json.partial").exists());
        let path = self.dir.path().join("out.json");
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
        let extract = SignedExtract::read(fs::File::open(&path).unwrap()).unwrap();
        assert!(extract.verifies(&support::derive_test_key(1).public_key()));
        let rows: Vec<_> = extract
            .settlements()
            .map(Result::unwrap)
            .map(|row| (row.amount, row.timestamp_ms))
            .collect();
        assert_eq!(
            rows,
            [100, 250, 300, 499].map(|block: u64| (block.to_string(), (START + 2 * block) * 1000))
        );
        support::read_json(&path)["body"].take()
    }
}

fn count_requested_blocks(params: &Value) -> u64 {
    parse_hex_quantity(&params[0]["toBlock"]) + 1 - parse_hex_quantity(&params[0]["fromBlock"])
}

#[test]
fn the_extract_lists_all_transfers_in_the_requested_window() {
    let body = ExtractFixture::new().assert_extracts_all_rows("");
    let scope = [
        "accountId",
        "railId",
        "windowStartMs",
        "windowEndMs",
        "clockSkewMs",
    ]
    .map(|name| &body[name]);
    assert_eq!(
        json!(scope),
        json!([
            WALLET.to_string(),
            "eip155:84532",
            WINDOW.0,
            WINDOW.1,
            30_000
        ])
    );
    assert_eq!(
        json!([&body["source"]["fromBlock"], &body["source"]["untilBlock"]]),
        json!([100, 500])
    );
    assert_eq!(
        body["source"]["balances"],
        json!([{"asset": USDC.to_string(), "opening": "4901", "closing": "8752"}])
    );
    let rows = &body["settlements"];
    assert_eq!(
        rows[0]["ref"],
        format!("eip155:84532/{USDC:#x}/{WALLET:#x}/{}", word_from_u64(100))
    );
    assert_eq!(
        rows[2]["ref"],
        format!("eip155:84532/transfer/{}/0", word_from_u64(300))
    );
    assert_eq!(
        json!([&rows[2]["beneficiary"], &rows[2]["currency"]]),
        json!([SHOP.to_string(), "USDC"])
    );
}

#[test]
fn an_unknown_token_is_queried_for_its_decimals() {
    let (fixture, token) = (ExtractFixture::new(), Address::repeat_byte(0xcd));
    fixture.chain.ledger().token = token;
    fixture.chain.ledger().omitted_block = Some(300);
    fixture.assert_fails(
        &format!("--asset {token}"),
        &format!("ends with 90.52 {token}"),
    );
    fixture.chain.ledger().omitted_block = None;
    fixture
        .run(WINDOW, &format!("--asset {token}"))
        .assert_exit_status(0);
    let extract = support::read_json(&fixture.dir.path().join("out.json"));
    assert_eq!(extract["body"]["decimals"], json!({token.to_string(): 2}));
}

#[test]
fn the_block_range_adapts_to_each_kind_of_provider_limit() {
    for (limit, rejection) in [
        (
            200,
            rpc_error(413, -32614, "eth_getLogs is limited to a 200 range"),
        ),
        (
            10,
            rpc_error(
                400,
                -32600,
                "up to a 10 block range; this should work: [0x64, 0x6d]",
            ),
        ),
        (
            70,
            rpc_error(200, -32005, "query returned more than 10000 results"),
        ),
        (
            50,
            Some(MockResponse::new(504, "<html>Gateway Timeout</html>")),
        ),
    ] {
        let provider_hook = move |method: &str, params: &Value| {
            rejection
                .clone()
                .filter(|_| method == "eth_getLogs" && count_requested_blocks(params) > limit)
        };
        ExtractFixture::with_provider_hook(Box::new(provider_hook)).assert_extracts_all_rows("");
    }
}

#[test]
fn rate_limits_are_retried_without_shrinking_the_block_range() {
    let mut rejections = vec![
        Some(MockResponse::new(429, "").with_header("retry-after", 0)),
        rpc_error(200, -32005, "project ID request rate exceeded"),
    ];
    let fixture =
        ExtractFixture::with_provider_hook(Box::new(move |method, params| match method {
            "eth_getLogs" if count_requested_blocks(params) < 400 => {
                rpc_error(400, 0, "the block range shrank")
            }
            "eth_getLogs" => rejections.pop().flatten(),
            _ => None,
        }));
    fixture.assert_extracts_all_rows("");
}

#[test]
fn one_internal_error_or_missing_block_is_retried() {
    let internal = || rpc_error(200, -32603, "failure");
    let null = || Some(MockResponse::new(200, r#"{"result": null}"#));
    for (failing_method, failing_call, error_response) in [
        ("eth_chainId", 1, internal()),
        ("eth_getBlockByNumber", 7, internal()),
        ("eth_call", 2, internal()),
        ("eth_getBlockByNumber", 2, null()),
    ] {
        let mut call_count = 0;
        let provider = move |method: &str, _: &Value| {
            call_count += u32::from(method == failing_method);
            error_response
                .clone()
                .filter(|_| method == failing_method && call_count == failing_call)
        };
        ExtractFixture::with_provider_hook(Box::new(provider)).assert_extracts_all_rows("");
    }
}

#[test]
fn null_for_a_range_without_logs_is_accepted_if_the_balance_confirms_it() {
    let fixture = ExtractFixture::with_provider_hook(Box::new(|method, params| match method {
        "eth_getLogs" if count_requested_blocks(params) > 50 => rpc_error(400, -32600, "too wide"),
        "eth_getLogs"
            if parse_hex_quantity(&params[0]["fromBlock"]) > 320
                && parse_hex_quantity(&params[0]["toBlock"]) < 499 =>
        {
            Some(MockResponse::new(200, r#"{"result": null}"#))
        }
        _ => None,
    }));
    fixture.assert_extracts_all_rows("");
}

#[test]
fn each_retry_is_reported_with_its_cause() {
    for failing_method in ["eth_chainId", "eth_getLogs"] {
        let mut outage = rpc_error(503, 0, &format!("{API_KEY} is unavailable"));
        let fixture = ExtractFixture::with_provider_hook(Box::new(move |method, _| {
            outage.take_if(|_| method == failing_method)
        }));
        fixture
            .run(WINDOW, "--asset USDC")
            .assert_exit_status(0)
            .assert_output_contains("is unavailable; trying again");
    }
}

#[test]
fn logs_without_timestamps_use_their_blocks_timestamp() {
    let fixture = ExtractFixture::new();
    fixture.chain.ledger().has_log_timestamps = false;
    fixture.assert_extracts_all_rows("");
}

#[test]
fn a_failed_extraction_resumes_at_the_rejected_block() {
    let fixture = ExtractFixture::with_provider_hook(Box::new(|method, params| {
        let is_rejected =
            method == "eth_getLogs" && parse_hex_quantity(&params[0]["toBlock"]) >= 400;
        rpc_error(403, -32000, &format!("key {API_KEY} has no credit")).filter(|_| is_rejected)
    }));
    fixture.assert_fails(
        "--asset USDC",
        "has no credit; run the command again to resume",
    );
    fixture
        .run((WINDOW.0 + 2000, WINDOW.1), "--asset USDC")
        .assert_exit_status(2)
        .assert_output_contains("the progress of another extract");

    let first_requested_block = Arc::new(AtomicU64::new(u64::MAX));
    let hook_first_block = first_requested_block.clone();
    fixture.chain.ledger().provider_hook = Box::new(move |method, params| {
        if method == "eth_getLogs" && !params[0]["topics"][1].is_null() {
            hook_first_block.fetch_min(
                parse_hex_quantity(&params[0]["fromBlock"]),
                Ordering::Relaxed,
            );
        }
        None
    });
    fixture.assert_extracts_all_rows("");
    assert_eq!(first_requested_block.load(Ordering::Relaxed), 400);
}

#[test]
fn a_payment_that_the_node_omits_fails_the_balance_check() {
    let fixture = ExtractFixture::new();
    fixture.chain.ledger().omitted_block = Some(300);
    fixture.assert_fails(
        "--asset USDC",
        "by them the account ends with 0.009052 USDC, but it held 0.008752 USDC",
    );
    fixture.chain.ledger().omitted_block = None;
    fixture.assert_extracts_all_rows("");
}

#[test]
fn an_out_of_range_block_number_is_an_error() {
    let fixture = ExtractFixture::with_provider_hook(Box::new(|_, params| {
        let header = json!({
            "number": "0xffffffffffffffff", "hash": Word::default(), "timestamp": "0xffffffff",
        });
        (params[0] == "finalized").then(|| MockResponse::new(200, json!({"result": header})))
    }));
    fixture.assert_fails("--asset USDC", "the block's number is over 2^53");
}

#[test]
fn a_node_without_old_state_is_trusted_only_on_request() {
    let fixture = ExtractFixture::with_provider_hook(Box::new(|method, params| {
        rpc_error(200, -32000, "missing trie node")
            .filter(|_| method == "eth_call" && params[1] != "latest")
    }));
    fixture.assert_fails("--asset USDC", "--no-balance-check");
    assert_eq!(
        fixture.assert_extracts_all_rows("--no-balance-check")["source"]["balances"],
        json!([])
    );
}

#[test]
fn an_invalid_query_fails_instead_of_writing_an_empty_extract() {
    let fixture = ExtractFixture::new();
    fixture.assert_fails(
        "--asset USDC --network base",
        "serves eip155:84532, not eip155:8453",
    );
    fixture.assert_fails(&format!("--asset {SHOP}"), "no token at");
    fixture.assert_fails(
        &format!("--asset USDC --rpc ftp://{API_KEY}"),
        "http or https",
    );
    fixture
        .run((WINDOW.1, WINDOW.0), "--asset USDC")
        .assert_exit_status(2)
        .assert_output_contains("must end after");
    // Block 499 is in the window, but only block 500 shows that no other can be.
    fixture.chain.ledger().unfinalized_block_count = 100;
    fixture.assert_fails(
        "--asset USDC",
        "final only up to 2023-11-14T22:29:58Z (block 499)",
    );
    fixture.chain.ledger().unfinalized_block_count = 99;
    fixture.chain.ledger().provider_hook = Box::new(|method, _| {
        (method == "eth_getLogs").then(|| MockResponse::new(200, r#"{"result":null}"#))
    });
    fixture.assert_fails("--asset USDC --no-balance-check", "cannot be used");
    fixture.assert_fails("--asset USDC", "are incomplete");
}

#[test]
fn saved_logs_give_the_same_rows_unless_they_are_incomplete() {
    let fixture = ExtractFixture::new();
    let save_logs = |should_include: &dyn Fn(u64) -> bool| {
        let ledger = fixture.chain.ledger();
        let logs: Vec<_> = ledger
            .logs
            .iter()
            .filter(|log| should_include(log.index))
            .map(|log| ledger.log_to_json(log))
            .collect();
        fs::write(
            fixture.dir.path().join("logs.json"),
            json!({"result": logs}).to_string(),
        )
        .unwrap();
    };
    let saved_log_args = "--logs logs.json --network base-sepolia";
    save_logs(&|index| index == 0);
    fixture.assert_fails(
        &format!("--asset USDC {saved_log_args}"),
        "whose Transfer is not the next log",
    );
    fixture.chain.ledger().has_log_timestamps = false;
    save_logs(&|_| true);
    fixture.assert_fails(
        &format!("--asset USDC {saved_log_args}"),
        "no time for block 99",
    );
    fixture.chain.ledger().has_log_timestamps = true;
    save_logs(&|_| true);
    fixture.assert_fails("--asset USDC --logs logs.json", "give --network");
    fixture.assert_fails(
        "--asset USDC --logs logs.json --network base",
        "none of the logs is of the token",
    );
    assert_eq!(
        fixture.assert_extracts_all_rows(saved_log_args)["source"],
        json!({"kind": "saved-logs"})
    );
    fixture
        .run(WINDOW, &format!("--asset USDC {saved_log_args}"))
        .assert_exit_status(2)
        .assert_output_contains("never overwritten");
}
