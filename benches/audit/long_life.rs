//! `audit` of one day, and `anchor` of one new epoch, for an issuer with a long history.

use std::{
    fs,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use cedulon_core::{objects::Signed, scitt::Statement};

use crate::{
    measure::{self, select_size},
    support::{self, books::*, witness::Witness},
};

/// The duration of each epoch.
const EPOCH_MS: u64 = 60_000;

pub(crate) fn run(epochs: usize) {
    let dir = tempfile::tempdir().unwrap();
    let (dir, mut case) = (
        dir.path(),
        AuditCase::from_spends(&issuer_secret_key(), Vec::new(), 1),
    );
    let mut checkpoints = Vec::new();
    for epoch in 1..=epochs as u64 + 1 {
        let mut claims = build_hourly_checkpoint(epoch, &[], checkpoints.last());
        (claims.start_ms, claims.end_ms) =
            (START + (epoch - 1) * EPOCH_MS, START + epoch * EPOCH_MS);
        checkpoints.push(Signed::sign(claims, &issuer_secret_key()).unwrap());
    }
    let witness = Witness::start(dir, &[]);
    for batch in checkpoints[..epochs].chunks(10_000) {
        let anchor = |checkpoint| {
            Statement::sign_checkpoint_anchor(checkpoint, &issuer_secret_key()).unwrap()
        };
        let results = witness
            .client()
            .register_all(&Vec::from_iter(batch.iter().map(anchor)));
        assert!(results.unwrap().iter().all(Result::is_ok));
    }

    let audited_epochs: usize = select_size(1440, 20);
    let first = (epochs - audited_epochs) / 2;
    case.checkpoints = checkpoints[first..first + audited_epochs].to_vec();
    let from_ms = checkpoints[first].claims().start_ms;
    let to_ms = from_ms + audited_epochs as u64 * EPOCH_MS;
    (case.terms.from_ms, case.terms.to_ms) = (Some(from_ms), Some(to_ms));
    case.extracts[0].scope = build_extract_scope(from_ms, to_ms);
    fs::write(dir.join("after.cbor"), checkpoints[first - 1].bytes()).unwrap();
    fs::write(dir.join("new.cbor"), checkpoints[epochs].bytes()).unwrap();
    fs::write(dir.join("issuer.key"), issuer_secret_key().to_pem()).unwrap();
    let audit = format!("{} --after after.cbor {ANY_DELAY}", case.write_files(dir));
    for command_line in [&audit, "anchor new.cbor --key issuer.key"] {
        let (start, mut peak_mb) = (Instant::now(), 0.0);
        let mut command = support::build_witness_command(dir);
        command.args(witness.append_witness_flags(&Vec::from_iter(command_line.split(' '))));
        let mut child = command.stdout(Stdio::null()).spawn().unwrap();
        while let Some(high_water_mb) = measure::read_memory_mb(child.id(), "VmHWM") {
            peak_mb = high_water_mb;
            thread::sleep(Duration::from_millis(1));
        }
        assert!(child.wait().unwrap().success(), "{command_line}");
        let (name, seconds) = (
            command_line.split(' ').next().unwrap(),
            start.elapsed().as_secs_f64(),
        );
        println!("| `{name}` | {epochs} | {seconds:.2} | {peak_mb:.0} |");
    }
}
