//! The units of every benchmark: V, and process CPU time and memory as Linux reports them.
#![allow(dead_code, reason = "each benchmark uses a subset")]

use std::{fs, hint::black_box, sync::LazyLock, time::Instant};

use ed25519_dalek::{Signer, SigningKey};

/// Returns `full` under `cargo bench`, which passes `--bench`, and `tiny` under
/// `cargo test --bench NAME`, which does not. The first call that returns `tiny` prints a notice.
pub(crate) fn select_size<T>(full: T, tiny: T) -> T {
    static IS_FULL: LazyLock<bool> = LazyLock::new(|| {
        let is_full = std::env::args().any(|arg| arg == "--bench");
        if !is_full {
            println!(
                "Sizes are tiny without --bench: ignore the figures, and the sizes in labels."
            );
        }
        is_full
    });
    if *IS_FULL { full } else { tiny }
}

/// Measures V, the duration of one `verify_strict` in microseconds. Takes the fastest of 21 rounds,
/// because a slower round would understate every cost in V.
pub(crate) fn measure_v_micros() -> f64 {
    let key = SigningKey::from_bytes(&[1; 32]);
    let signed: Vec<_> = (0..select_size(200u8, 10))
        .map(|n| ([n; 256], key.sign(&[n; 256])))
        .collect();
    let public = key.verifying_key();
    let mut rounds: Vec<f64> = (0..select_size(21, 1))
        .map(|_| {
            let start = Instant::now();
            for (message, signature) in &signed {
                black_box(&public)
                    .verify_strict(message, signature)
                    .unwrap();
            }
            start.elapsed().as_secs_f64() * 1e6 / signed.len() as f64
        })
        .collect();
    percentile(&mut rounds, 0.0)
}

pub(crate) fn percentile(samples: &mut [f64], fraction: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * fraction) as usize]
}

/// Returns the user and system CPU time of process `pid`, in microseconds, at 10 ms resolution.
pub(crate) fn read_cpu_micros(pid: u32) -> f64 {
    read_stat_micros(pid, 11)
}

/// Returns the CPU time of all reaped children of this process, in microseconds.
pub(crate) fn read_children_cpu_micros() -> f64 {
    read_stat_micros(std::process::id(), 13)
}

/// Returns the CPU time of process `pid` and its running and reaped children, in microseconds.
pub(crate) fn read_process_tree_cpu_micros(pid: u32) -> f64 {
    let parent_of = |child: u32| {
        fs::read_to_string(format!("/proc/{child}/stat"))
            .ok()?
            .rsplit_once(')')?
            .1
            .split_whitespace()
            .nth(1)?
            .parse()
            .ok()
    };
    let processes = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let running: f64 = processes
        .filter(|child| parent_of(*child) == Some(pid))
        .map(read_cpu_micros)
        .sum();
    read_cpu_micros(pid) + read_stat_micros(pid, 13) + running
}

/// Returns `field` of `/proc/PID/status`, such as `RssAnon` or `VmHWM`, in MB, or `None` if the
/// process has exited.
pub(crate) fn read_memory_mb(pid: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib: f64 = status
        .lines()
        .find(|line| line.starts_with(field))?
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()?;
    Some(kib * 1024.0 / 1e6)
}

fn read_stat_micros(pid: u32, first_field: usize) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    fields
        .skip(first_field)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap() * 1e4)
        .sum()
}
