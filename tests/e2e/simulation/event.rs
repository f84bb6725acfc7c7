//! The events of a scenario, their generator, and the outcomes that scenarios must reach.

use proptest::{collection::vec, prelude::*, sample::select};

use super::{
    HOUR, MINUTE,
    model::{AGENTS, LISTED_PAYEE},
};

const MAX_EVENTS: usize = 60;

/// An index selects among the purchases or the waiting requests, modulo their count.
#[derive(Debug, Clone)]
pub(super) enum Event {
    /// Requests a purchase under a new idempotency key.
    Purchase(Purchase, Option<Interruption>),
    /// Repeats one previous purchase.
    Retry(usize),
    RetryAll,
    /// Approves one waiting request. The agents then repeat their purchases.
    Approve(usize),
    Reject(usize),
    Revoke(&'static str),
    /// Revokes the agent's token, if it has one, and issues a new one.
    ReplaceToken(&'static str),
    AdvanceTime(u64),
    /// Sets the offset of the gate's wall clock from the true time.
    SetClockOffset(i64),
    /// Cuts the power, and restarts the gate after `downtime_ms`.
    Crash {
        downtime_ms: u64,
        clock_offset_ms: i64,
    },
    SetWitnessReachable(bool),
    CloseEpoch,
    RotateKey,
    TakeSnapshot,
    /// Starts the gate from a snapshot, of which `age` 0 is the newest.
    Restore {
        age: usize,
        host: RestoreHost,
    },
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Purchase {
    pub agent: &'static str,
    pub payee: &'static str,
    pub amount: u64,
    pub route: Route,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    /// `Gate::spend`, over a rail inside the gate.
    InternalRail,
    /// `Gate::decide`, `Gate::redeem` and `Gate::report`.
    Adapter,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Interruption {
    /// An adapter retains its token, and redeems it only at a retry.
    DelayRedemption,
    CrashBeforeTransfer,
    CrashAfterTransfer,
    /// The journal fails after this many writes and syncs, and the gate restarts.
    CrashAtDiskOperation(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RestoreHost {
    Same,
    /// A machine with an empty state directory.
    New {
        restarts_before_resume: bool,
    },
}

macro_rules! define_coverage {
    ($($name:ident),+ $(,)?) => {
        /// An outcome which shows that an event took effect.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) enum Coverage { $($name),+ }

        impl Coverage {
            pub(super) const ALL: &[Self] = &[$(Self::$name),+];
        }
    };
}

define_coverage! {
    InternalTransfer, AdapterTransfer, ApprovedTransfer, TransferDuringOutage,
    TransferAfterRotation, TransferAfterRestore, RetryOfSettledKey, RetryOfLostTransfer,
    DelayedRedemption, CrashBeforeTransfer, CrashAfterTransfer, DiskFailure,
    DeniedOverBudget, DeniedAsRevoked, DeniedAsRejected, DeniedAfterClockJump, DeniedAfterRestore,
    RestartWithClockAheadDuringOutage, RotationDuringOutage,
    RestoreRejectedOnSameHost, RestoreRejectedOnNewHost, RestoreLostTransfer,
    RestoreLostRevocation, AuditPassed, AuditFoundLostTransfer,
}

pub(super) fn generate_scenario() -> impl Strategy<Value = Vec<Event>> {
    vec(generate_event(), 0..MAX_EVENTS)
}

fn generate_event() -> impl Strategy<Value = Event> {
    let durations = || select(vec![1000, 10 * MINUTE, 40 * MINUTE, 2 * HOUR]);
    let clock_offsets = || {
        let hour = HOUR.cast_signed();
        select(vec![0, 0, 0, 2000, -2000, -2 * hour, 2 * hour, 48 * hour])
    };
    let hosts = prop_oneof![
        1 => Just(RestoreHost::Same),
        3 => any::<bool>().prop_map(|restarts_before_resume| RestoreHost::New { restarts_before_resume }),
    ];
    prop_oneof![
        30 => generate_purchase(),
        4 => (0..MAX_EVENTS).prop_map(Event::Retry),
        4 => Just(Event::RetryAll),
        5 => (0..MAX_EVENTS).prop_map(Event::Approve),
        4 => (0..MAX_EVENTS).prop_map(Event::Reject),
        2 => select(&AGENTS[..]).prop_map(Event::Revoke),
        4 => select(&AGENTS[..]).prop_map(Event::ReplaceToken),
        4 => durations().prop_map(Event::AdvanceTime),
        3 => clock_offsets().prop_map(Event::SetClockOffset),
        4 => (durations(), clock_offsets())
            .prop_map(|(downtime_ms, clock_offset_ms)| Event::Crash { downtime_ms, clock_offset_ms }),
        5 => any::<bool>().prop_map(Event::SetWitnessReachable),
        1 => Just(Event::CloseEpoch),
        2 => Just(Event::RotateKey),
        6 => Just(Event::TakeSnapshot),
        5 => (select(vec![0, 0, 1, 3]), hosts).prop_map(|(age, host)| Event::Restore { age, host }),
    ]
}

fn generate_purchase() -> impl Strategy<Value = Event> {
    let interruptions = prop_oneof![
        12 => Just(None),
        2 => Just(Some(Interruption::DelayRedemption)),
        1 => Just(Some(Interruption::CrashBeforeTransfer)),
        1 => Just(Some(Interruption::CrashAfterTransfer)),
        1 => (0..6_u64).prop_map(|count| Some(Interruption::CrashAtDiskOperation(count))),
    ];
    let fields = (
        select(&AGENTS[..]),
        select(vec![
            LISTED_PAYEE,
            LISTED_PAYEE,
            LISTED_PAYEE,
            "new-1",
            "new-2",
        ]),
        select(vec![10, 50, 80, 80, 100]),
        select(vec![Route::InternalRail, Route::Adapter]),
        interruptions,
    );
    fields.prop_map(|(agent, payee, amount, route, interruption)| {
        Event::Purchase(
            Purchase {
                agent,
                payee,
                amount,
                route,
            },
            interruption,
        )
    })
}
