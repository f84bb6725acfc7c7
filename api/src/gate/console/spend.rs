//! Charts of recent daily settled totals, by agent and by payee.

use std::{cmp::Reverse, collections::BTreeMap};

use cedulon_core::{
    html::{escape_invisible, format_count, format_date},
    money::Money,
};
use cedulon_issuer::{DaySpend, Overview, Units};
use maud::{Html, html};

const MAX_ROWS: usize = 10;
const DAYS: usize = DaySpend::DAYS as usize;
const DAY_MS: u64 = 86_400_000;

/// One sum for each day, today last.
type Series = [u128; DAYS];

/// The daily totals of one currency.
struct Chart<'a> {
    overview: &'a Overview,
    currency: &'a str,
    days: &'a [DaySpend],
}

pub(super) fn render(overview: &Overview, matches_filter: &dyn Fn(&str) -> bool) -> Html {
    html! {
        h2 { "Spent in the last " (DAYS) " days" }
        @if overview.days.is_empty() { p.small { "Nothing." } }
        @for (currency, days) in &overview.days { (Chart { overview, currency, days }.render(matches_filter)) }
    }
}

impl<'a> Chart<'a> {
    fn render(&self, matches_filter: &dyn Fn(&str) -> bool) -> Html {
        let (mut agents, payees) = (
            self.collect_series(|day| &day.agents),
            self.collect_series(|day| &day.payees),
        );
        let totals: Series =
            std::array::from_fn(|day| agents.iter().map(|(_, series)| series[day]).sum());
        agents.retain(|(agent, _)| matches_filter(agent));
        let max_total = totals.iter().max().copied().unwrap_or(0);
        html! {
            figure {
                figcaption { span.word { (self.to_money(totals.iter().sum())) } " in all, and " (self.to_money(max_total)) " on the busiest day" }
                (self.render_bars(&totals, "large"))
                p.axis.small { span { (self.format_day(0)) } span { "Today, in UTC" } }
            }
            .columns { (self.render_table("agent", &agents)) (self.render_table("payee", &payees)) }
        }
    }

    /// Returns the series of each name in `sums`, sorted by descending total.
    fn collect_series(
        &self,
        sums: fn(&DaySpend) -> &BTreeMap<String, Units>,
    ) -> Vec<(&'a str, Series)> {
        let mut by_name = BTreeMap::<_, Series>::new();
        for (day, spend) in self.days.iter().take(DAYS).enumerate() {
            for (name, sum) in sums(spend) {
                by_name.entry(name.as_str()).or_default()[day] = (*sum).into();
            }
        }
        let mut sorted = Vec::from_iter(by_name);
        sorted.sort_by_cached_key(|(_, series)| Reverse(series.iter().sum::<u128>()));
        sorted
    }

    fn render_table(&self, noun: &str, rows: &[(&str, Series)]) -> Html {
        let omitted_rows = rows.get(MAX_ROWS..).unwrap_or_default();
        html! {
            table.spend {
                tr { th { "By " (noun) } th { "Each day" } th.number { "In all" } }
                @for (name, series) in rows.iter().take(MAX_ROWS) {
                    tr {
                        td { @if name.is_empty() { i { "Many others" } } @else { bdi { (escape_invisible(name)) } } }
                        td { (self.render_bars(series, "")) }
                        td.number { (self.to_money(series.iter().sum())) }
                    }
                }
                @if !omitted_rows.is_empty() {
                    tr {
                        td colspan="2" { i { (format_count(omitted_rows.len(), &format!("other {noun}"))) } }
                        td.number { (self.to_money(omitted_rows.iter().flat_map(|(_, series)| series).sum())) }
                    }
                }
            }
        }
    }

    /// Renders one bar per day, scaled to the maximum of `series`.
    fn render_bars(&self, series: &Series, class: &str) -> Html {
        let max_total = series.iter().max().copied().unwrap_or(0).max(1) as f64;
        html! {
            svg.bars.(class) viewBox={ "0 0 " (DAYS * 10) " 100" } preserveAspectRatio="none" role="img" aria-label="Spending on each day" {
                @for (day, sum) in series.iter().enumerate().filter(|(_, sum)| **sum > 0) {
                    @let height = ((*sum as f64 / max_total * 100.0) as u8).max(3);
                    rect x=(day * 10 + 1) y=(100 - height) width="8" height=(height) {
                        title { (self.format_day(day)) ": " (self.to_money(*sum)) }
                    }
                }
            }
        }
    }

    fn format_day(&self, day_index: usize) -> String {
        let ms = (self.overview.now_ms).saturating_sub((DAYS - 1 - day_index) as u64 * DAY_MS);
        format_date(ms).split(',').next().unwrap_or_default().into()
    }

    fn to_money(&self, minor_units: u128) -> Money<'a> {
        let budget = self.overview.status.budget.currencies.get(self.currency);
        Money::new(minor_units, self.currency)
            .with_decimals(budget.and_then(|budget| budget.decimals))
    }
}
