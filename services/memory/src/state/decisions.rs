//! What is stored about decisions. The decisions themselves go to the archive index, and only their latest marks and
//! their totals stay in memory.

use std::collections::{BTreeMap, VecDeque};

use crewbus_protocol::{
    Label, Name,
    decision::{Decision, DecisionTotals, Marking, Verdict},
    liveness::{Calibration, DecisionCounts},
    usage::{Dimension, LatencyHistogram},
};
use crewbus_replica::{Deadline, Effects, Rollup, Series};
use serde::{Deserialize, Serialize};

use super::timers::{REPORT_DELAY, Timer};

pub(crate) const TOTALS_SERIES: Series =
    Series { name: "results", dimensions: &[Dimension::Agent, Dimension::Kind, Dimension::Model, Dimension::Prompt] };

/// In the archive index, every decision's key sorts between these two.
pub(crate) const DECISION_KEY_PREFIX: &str = "decision ";
pub(crate) const DECISION_KEY_END: &str = "decision ~";

/// Confidence is based on only this many of the latest marks, so that an agent can recover from a bad start.
const MAX_RECENT_MARKS: usize = 50;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DecisionStats {
    /// Decisions are numbered from 1.
    pub last_number: u64,
    /// By agent and kind of decision. A kind is here from its first decision, even if none has been marked.
    #[serde(rename = "marks")]
    pub recent_marks: BTreeMap<Name, BTreeMap<Label, RecentMarks>>,
    /// The totals for each day, in the dimensions of [`TOTALS_SERIES`].
    #[serde(rename = "results")]
    pub totals: Rollup<DecisionTotals>,
    /// The counts that have not been sent to `registry` yet, by agent.
    pub unreported: BTreeMap<Name, Calibration>,
}

/// The latest marks on one agent's decisions of one kind, oldest first. Each is the decision's number, and whether it
/// was accepted.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct RecentMarks(VecDeque<(u64, bool)>);

impl RecentMarks {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The share of the marks that are `accepted`, if there are any marks.
    pub fn accepted_share(&self) -> Option<f64> {
        if self.0.is_empty() {
            return None;
        }
        let accepted_count = self.0.iter().filter(|(_, is_accepted)| *is_accepted).count();
        Some(accepted_count as f64 / self.count() as f64)
    }

    /// Adds a mark, in place of any earlier one on the same decision.
    fn add(&mut self, decision_number: u64, verdict: Verdict) {
        self.0.retain(|(number, _)| *number != decision_number);
        self.0.push_back((decision_number, verdict == Verdict::Accepted));
        let excess = self.count().saturating_sub(MAX_RECENT_MARKS);
        self.0.drain(..excess);
    }
}

impl DecisionStats {
    pub(super) fn add(&mut self, decision: &Decision, effects: &mut Effects<Timer>) {
        self.last_number += 1;
        let totals = DecisionTotals {
            counts: counts_for_decision(decision),
            latencies: LatencyHistogram::from_latency(decision.latency_ms),
        };
        self.add_to_totals(decision, &totals, effects);

        let unreported = self.unreported.entry(decision.agent_id.clone()).or_default();
        unreported.last_decision_at = Some(decision.at);
        self.store(decision, None, effects);
    }

    /// Archives the decision, and counts its mark if it has one. `replaced` is the mark that it had before.
    pub(super) fn store(&mut self, decision: &Decision, replaced: Option<&Marking>, effects: &mut Effects<Timer>) {
        let number = decision_number(&decision.id).expect("the bus numbers decisions");
        effects.archive(decision_key(number), decision);

        let marks_by_kind = self.recent_marks.entry(decision.agent_id.clone()).or_default();
        let marks = marks_by_kind.entry(decision.kind.clone()).or_default();
        if let Some(mark) = &decision.mark {
            marks.add(number, mark.verdict);
            let totals =
                DecisionTotals { counts: counts_for_mark(mark.verdict, replaced), ..DecisionTotals::default() };
            self.add_to_totals(decision, &totals, effects);
        }
    }

    /// Everything counts on the day of the decision, even a mark that is given later.
    fn add_to_totals(&mut self, decision: &Decision, added: &DecisionTotals, effects: &mut Effects<Timer>) {
        let day = decision.at.date_naive();
        let labels = [
            decision.agent_id.as_str(),
            decision.kind.as_str(),
            decision.model.as_ref().map_or("", Label::as_str),
            decision.prompt_version.as_deref().unwrap_or_default(),
        ];
        self.totals.add(&TOTALS_SERIES, day, &labels, added, effects);

        let unreported = self.unreported.entry(decision.agent_id.clone()).or_default();
        unreported.add_counts(day, &decision.kind, &added.counts);
        effects.start_timer_unless_running(Timer::ReportCalibration, Deadline::After(REPORT_DELAY));
    }
}

pub(crate) fn decision_id(number: u64) -> String {
    format!("d-{number}")
}

/// The number in an id such as `d-7`, ignoring case and the spaces around it.
pub(crate) fn decision_number(id: &str) -> Option<u64> {
    let id = id.trim().to_ascii_lowercase();
    id.strip_prefix("d-")?.parse().ok()
}

/// A decision's key in the archive index. The newest sorts first.
pub(crate) fn decision_key(number: u64) -> String {
    format!("{DECISION_KEY_PREFIX}{:020}", u64::MAX - number)
}

/// What a new decision adds to the counts, apart from any mark.
pub(crate) fn counts_for_decision(decision: &Decision) -> DecisionCounts {
    DecisionCounts { decisions: 1, errors: i64::from(decision.error.is_some()), ..DecisionCounts::default() }
}

/// What a mark adds to the counts. The mark that it replaces is subtracted.
pub(crate) fn counts_for_mark(verdict: Verdict, replaced: Option<&Marking>) -> DecisionCounts {
    let mut counts = DecisionCounts::default();
    *verdict_count(&mut counts, verdict) += 1;
    if let Some(replaced) = replaced {
        *verdict_count(&mut counts, replaced.verdict) -= 1;
    }
    counts
}

fn verdict_count(counts: &mut DecisionCounts, verdict: Verdict) -> &mut i64 {
    match verdict {
        Verdict::Accepted => &mut counts.accepted,
        Verdict::Corrected => &mut counts.corrected,
    }
}
