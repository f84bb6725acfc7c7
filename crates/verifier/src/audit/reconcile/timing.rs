//! The timing rules: which payments are evaluated, and how far apart a row and its receipt may be.

use crate::audit::{
    carried::{Carried, CarriedInput, EvidenceStart},
    code::Code,
    period::Period,
    records::Payment,
    report::Window,
};

pub(in crate::audit) struct Timing<'a> {
    /// The period of each extract, or of the export, in order.
    windows: Vec<Period>,
    /// The smallest period that contains all `windows`.
    combined_window: Period,
    /// The clock tolerances at the start and at the end of `combined_window`.
    tolerances_ms: [u64; 2],
    /// The period whose payments must match. Other payments serve only as their matches.
    evaluated_period: Period,
    lag: Option<Lag>,
    /// The last period's audit, which has accounted for the time before this period.
    carried: Option<&'a Carried>,
    /// The payments of all previous audits.
    pub(super) previous: &'a CarriedInput,
}

/// A booking lag, with the period for which the books are complete.
#[derive(Clone, Copy)]
pub(in crate::audit) struct Lag {
    pub(in crate::audit) ms: u64,
    /// The period for which the books are known to contain every receipt.
    pub(in crate::audit) complete_period: Period,
}

impl<'a> Timing<'a> {
    pub(in crate::audit) fn new(
        windows: &[Window],
        evaluated_period: Option<Period>,
        lag: Option<Lag>,
        previous: &'a CarriedInput,
    ) -> Self {
        let get_tolerance =
            |window: Option<&Window>| window.map_or(0, |window| window.allowance_ms);
        let tolerances_ms = [windows.first(), windows.last()].map(get_tolerance);
        let windows: Vec<_> = (windows.iter())
            .map(|window| window.period.unwrap_or(Period::ALL_TIME))
            .collect();
        let combined_window = Period::hull(windows.iter().copied()).unwrap_or(Period::new(0, 0));
        Self {
            windows,
            combined_window,
            tolerances_ms,
            evaluated_period: evaluated_period.unwrap_or(Period::ALL_TIME),
            lag,
            carried: previous.adjacent.as_ref(),
            previous,
        }
    }

    pub(super) fn has_rows(&self) -> bool {
        !self.windows.is_empty()
    }

    pub(super) fn lag_ms(&self) -> u64 {
        self.lag.map_or(0, |lag| lag.ms)
    }

    /// How far apart a row and its receipt may lie across the end of the period.
    pub(in crate::audit) fn end_tolerance_ms(&self) -> u64 {
        self.lag.map_or(self.tolerances_ms[1], |lag| lag.ms)
    }

    /// Returns the times from which this audit and those before it have seen all the evidence.
    pub(in crate::audit) fn compute_evidence_start(&self) -> EvidenceStart {
        let previous = self.carried.map(|carried| carried.evidence_start);
        let books = self
            .lag
            .map_or(self.evaluated_period, |lag| lag.complete_period);
        let [rows_ms, receipts_ms] =
            [self.combined_window, books].map(|period| period.join(self.evaluated_period).start_ms);
        EvidenceStart {
            rows_ms: previous.map_or(rows_ms, |start| start.rows_ms.min(rows_ms)),
            receipts_ms: previous.map_or(receipts_ms, |start| start.receipts_ms.min(receipts_ms)),
        }
    }

    /// Whether the row at `index` needs a receipt.
    pub(super) fn is_row_evaluated(&self, index: usize, row: &Payment) -> bool {
        self.previous.is_late_row(index, row)
            || (self.is_left_open(row)).unwrap_or_else(|| self.is_in_evaluated_time(row.time_ms))
    }

    /// Whether the receipt at `index` needs a row.
    pub(super) fn is_receipt_evaluated(&self, index: usize, receipt: &Payment) -> bool {
        let time_ms = receipt.time_ms;
        let started_count = self
            .windows
            .partition_point(|window| window.start_ms <= time_ms);
        let mut latest_first = self.windows[..started_count].iter().rev();
        (self.has_rows() && self.previous.is_late_receipt(index, time_ms))
            || (self.is_left_open(receipt)).unwrap_or_else(|| {
                self.is_in_evaluated_time(time_ms)
                    && latest_first.any(|window| window.contains(time_ms))
            })
    }

    fn is_in_evaluated_time(&self, time_ms: u64) -> bool {
        self.evaluated_period == Period::ALL_TIME || self.evaluated_period.contains(time_ms)
    }

    /// For a payment of the last period, whether its audit left it undecided.
    fn is_left_open(&self, payment: &Payment) -> Option<bool> {
        let carried = self
            .carried
            .filter(|carried| payment.time_ms < carried.end_ms)?;
        Some(carried.open.contains(payment.reference()))
    }

    /// Whether a receipt at `receipt_ms` may cover a row at `row_ms`.
    ///
    /// The audit of an adjacent window also sees a receipt that is outside this window or near its
    /// boundary. Such a receipt covers only a row within the tolerance.
    pub(super) fn may_cover(&self, receipt_ms: u64, row_ms: u64) -> bool {
        let distance = receipt_ms.abs_diff(row_ms);
        match (self.lag, self.find_boundary_tolerance(receipt_ms)) {
            (Some(lag), _) => distance <= lag.ms,
            (None, Some(tolerance_ms)) => {
                distance <= tolerance_ms || self.are_inside_previous_periods(receipt_ms, row_ms)
            }
            (None, None) => true,
        }
    }

    /// Whether both times are in the previous periods, with `receipt_ms` away from their start.
    fn are_inside_previous_periods(&self, receipt_ms: u64, row_ms: u64) -> bool {
        let bounds = self.previous.get_series_start_ms().zip(self.carried);
        bounds.is_some_and(|(start_ms, carried)| {
            let audited = Period::new(start_ms, carried.end_ms);
            audited.contains(row_ms)
                && audited.contains(receipt_ms)
                && receipt_ms - start_ms >= self.tolerances_ms[0]
        })
    }

    /// Whether `time_ms` is outside the rail's evidence, so that another row could exist there.
    pub(super) fn is_outside_evidence(&self, time_ms: u64) -> bool {
        !self.combined_window.contains(time_ms)
            && self.carried.is_none_or(|carried| time_ms >= carried.end_ms)
    }

    /// Returns the warning for an unmatched row, if its receipt may be outside the books.
    pub(super) fn find_row_deferral(&self, time_ms: u64) -> Option<Code> {
        self.find_deferral(time_ms, self.compute_evidence_start().receipts_ms, |lag| {
            lag.complete_period
        })
    }

    /// Returns the warning for an unmatched receipt, if its row may be outside the rail's evidence.
    pub(super) fn find_receipt_deferral(&self, time_ms: u64) -> Option<Code> {
        self.find_deferral(time_ms, self.compute_evidence_start().rows_ms, |_| {
            self.combined_window
        })
    }

    fn find_deferral(
        &self,
        time_ms: u64,
        known_start_ms: u64,
        known: impl Fn(Lag) -> Period,
    ) -> Option<Code> {
        let Some(lag) = self.lag else {
            let start_ms = self
                .combined_window
                .start_ms
                .max(self.evaluated_period.start_ms);
            let window = Period::new(
                start_ms,
                self.combined_window
                    .end_ms
                    .min(self.evaluated_period.end_ms)
                    .max(start_ms),
            );
            // Uncapped, a tolerance could defer every payment of a short window.
            let tenth = (window.end_ms - window.start_ms) / 10;
            let [start_tolerance_ms, end_tolerance_ms] = self
                .tolerances_ms
                .map(|tolerance_ms| tolerance_ms.min(tenth));
            let near_start = self.carried.is_none()
                && time_ms < window.start_ms.saturating_add(start_tolerance_ms);
            let is_near_boundary =
                near_start || time_ms >= window.end_ms.saturating_sub(end_tolerance_ms);
            return (window.contains(time_ms) && is_near_boundary)
                .then_some(Code::BoundaryDeferred);
        };
        // Evidence that is missing inside the period defers nothing.
        let known = Period::new(
            known_start_ms,
            known(lag).join(self.evaluated_period).end_ms,
        );
        (!known.includes(Period::instant(time_ms).widened(lag.ms))).then_some(Code::InTransit)
    }

    /// Returns the tolerance of the boundary that `time_ms` is near or beyond, if there is one.
    fn find_boundary_tolerance(&self, time_ms: u64) -> Option<u64> {
        let [start_tolerance_ms, end_tolerance_ms] = self.tolerances_ms;
        if time_ms
            < self
                .combined_window
                .start_ms
                .saturating_add(start_tolerance_ms)
        {
            return Some(start_tolerance_ms);
        }
        (time_ms >= self.combined_window.end_ms.saturating_sub(end_tolerance_ms))
            .then_some(end_tolerance_ms)
    }
}
