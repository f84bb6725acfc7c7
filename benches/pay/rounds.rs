//! Rounds of one purchase made directly, one through the gate, and one sync.

use std::{collections::HashMap, fs::File, io::Write, path::Path, sync::Mutex, time::Instant};

use cedulon_x402::evm::Word;

use crate::{
    measure::percentile,
    support::{chain::MockChain, paying::ReceivedPayment},
};

/// One sync for the attempt before the signature is sent, and one for the receipt before the
/// response is sent.
const SYNCS_PER_PAYMENT: f64 = 2.0;

/// Latencies in milliseconds: medians, except for `through_p99`.
pub(crate) struct Summary {
    pub direct: f64,
    pub through: f64,
    pub through_p99: f64,
    pub syncs: f64,
}

impl Summary {
    pub(crate) fn from_rounds(rounds: &[[f64; 3]]) -> Self {
        let column_percentile = |column: usize, fraction| {
            percentile(
                &mut rounds.iter().map(|round| round[column]).collect::<Vec<_>>(),
                fraction,
            )
        };
        Self {
            direct: column_percentile(0, 0.5),
            through: column_percentile(1, 0.5),
            through_p99: column_percentile(1, 0.99),
            syncs: SYNCS_PER_PAYMENT * column_percentile(2, 0.5),
        }
    }
}

/// Returns a closure that appends and syncs the size of one gate commit to a file in `dir`.
pub(crate) fn create_sync_probe(dir: &Path) -> impl FnMut() {
    let mut file = File::create(dir.join("sync-probe")).unwrap();
    move || {
        file.write_all(&[1; 3000])
            .and_then(|()| file.sync_data())
            .unwrap()
    }
}

pub(crate) fn measure_millis(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

/// Returns a closure that settles each authorization once. The direct requests reuse one
/// authorization, and the gate would stop on a second transfer, which it did not authorize.
pub(crate) fn create_settler(chain: &MockChain) -> impl Fn(&ReceivedPayment) -> Word + use<> {
    let (chain, settled) = (chain.clone(), Mutex::new(HashMap::<Word, Word>::new()));
    move |payment| {
        let mut settled = settled.lock().unwrap();
        *settled
            .entry(payment.parse_authorization_field("nonce"))
            .or_insert_with(|| payment.settle(&chain))
    }
}
