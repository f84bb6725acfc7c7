//! `witness extract evm --logs` on one JSON-RPC response, in which every log belongs to a row.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use cedulon_x402::{
    chain::{AUTHORIZATION_USED, TRANSFER},
    evm::{Address, keccak},
};

use crate::{
    measure::{read_memory_mb, select_size},
    support::{self, chain::USDC, x402::word_from_u64},
};

const WALLET: Address = Address::repeat_byte(0xaa);

pub(crate) fn run() {
    let dir = tempfile::tempdir().unwrap();
    support::write_key(dir.path(), "key", 1);
    let (small_count, large_count) = select_size((100_000, 1_000_000), (20, 200));
    for (logs, logs_per_row) in [(small_count, 2), (large_count, 2), (large_count, 1)] {
        let (logs_path, rows) = (dir.path().join("logs.json"), logs / logs_per_row);
        write_logs(&logs_path, rows, logs_per_row == 2).unwrap();
        let command_line = format!(
            "extract evm --logs logs.json --network base-sepolia --asset USDC --account {WALLET} --from 2023-01-01 --to 2025-01-01 --key key --out out.json --json"
        );
        let start = Instant::now();
        let child = support::build_witness_command(dir.path())
            .args(command_line.split(' '))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut peak_mb = 0.0;
        while let Some(high_water_mb) = read_memory_mb(child.id(), "VmHWM") {
            peak_mb = high_water_mb;
            thread::sleep(Duration::from_millis(5));
        }
        let seconds = start.elapsed().as_secs_f64();
        let report: serde_json::Value =
            serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(report["settlements"], rows);
        let megabytes = fs::metadata(logs_path).unwrap().len() / 1_000_000;
        println!("{logs} logs ({megabytes} MB) to {rows} rows: {seconds:.2} s, {peak_mb:.0} MB");
        fs::remove_file(dir.path().join("out.json")).unwrap();
    }
}

fn write_logs(path: &Path, payments: u64, authorized: bool) -> std::io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    let (from, mut separator) = (WALLET.into_word(), r#"{"jsonrpc":"2.0","id":1,"result":["#);
    for payment in 0..payments {
        let block = 20_000_000 + payment / 3;
        let [hash, transaction, nonce] =
            [block, payment << 32, !payment].map(|seed| keccak(seed.to_le_bytes()));
        let authorization_used = authorized.then(|| (*AUTHORIZATION_USED, nonce, "0x".to_owned()));
        let transfer = (
            *TRANSFER,
            word_from_u64(u64::MAX - payment % 5000),
            word_from_u64(1000 + payment).to_string(),
        );
        for (index, (event, third_topic, data)) in
            (payment % 3 * 2..).zip(authorization_used.into_iter().chain([transfer]))
        {
            write!(
                file,
                r#"{separator}{{"address":"{USDC:#x}","topics":["{event}","{from}","{third_topic}"],"data":"{data}","blockHash":"{hash}","blockNumber":"{block:#x}","blockTimestamp":"{:#x}","transactionHash":"{transaction}","transactionIndex":"0x1","logIndex":"{index:#x}","removed":false}}"#,
                1_660_000_000 + 2 * block,
            )?;
            separator = ",";
        }
    }
    file.write_all(b"]}")?;
    file.into_inner()?.sync_all()
}
