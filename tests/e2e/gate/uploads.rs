//! Memory usage of uploads through `/via`.

use std::{fs, thread};

use super::{
    content::start_settling_seller,
    via::{read_response, send_via},
};
use crate::support::paying::PayingGate;

#[test]
#[cfg(target_os = "linux")]
fn concurrent_large_uploads_use_bounded_memory() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let (seller, body) = (
        start_settling_seller(&chain, |reply| reply),
        vec![0xff; 32 << 20],
    );
    thread::scope(|scope| {
        for index in 0..24 {
            let (gate, body, url) = (&gate, &body, format!("{}?{index}", seller.url));
            scope.spawn(move || {
                assert_eq!(
                    read_response(send_via(gate, "POST", &url, &[], body)).0,
                    200
                )
            });
        }
    });
    let status = fs::read_to_string(format!("/proc/{}/status", gate.served().service.pid()));
    let peak_kib: u64 = (status.unwrap().split_whitespace())
        .skip_while(|word| *word != "VmHWM:")
        .find_map(|word| word.parse().ok())
        .unwrap();
    println!("peak resident memory: {} MiB", peak_kib >> 10);
    assert!(peak_kib < 512 << 10);
}
