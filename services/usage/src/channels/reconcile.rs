//! Makes one account of a run's calls from the accounts of all its channels.
//!
//! The channels share no id by which to match calls, so they are matched by model and by count. The best channel is
//! taken whole. Each further one adds the tokens that it has beyond those, and supplies what the better ones do not
//! know: a model, a kind of token or a cost.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Label,
    usage::{Channel, Pricing, TokenCounts, UsageReport},
};
use serde::{Deserialize, Serialize};

use super::{
    amounts::take,
    charges::cost_of,
    overlap::{Kinds, Overlap},
};
use crate::prices::names::general_name;

/// Best first. The first two name their task, and the next two report each call.
const RANKED_CHANNELS: [Channel; 6] =
    [Channel::Worker, Channel::Reported, Channel::Logs, Channel::Traces, Channel::Metrics, Channel::Asp];

/// The sum of one channel's reports that have the same labels and the same price.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub channel: Channel,
    pub report: UsageReport,
}

impl Line {
    pub fn is_empty(&self) -> bool {
        let has_cost = matches!(self.report.pricing, Pricing::Reported { micro_usd } if micro_usd > 0);
        self.report.tokens.is_zero() && !has_cost
    }
}

/// Two lines are matched in the first of these ways that they allow.
const MATCHES: [Match; 4] = [
    Match { same_model: true, same_attempt: true },
    Match { same_model: true, same_attempt: false },
    Match { same_model: false, same_attempt: true },
    Match { same_model: false, same_attempt: false },
];

/// What two lines must have in common. A report that comes late has the labels of the next attempt.
struct Match {
    same_model: bool,
    same_attempt: bool,
}

/// A line, while the channels are compared.
struct Entry {
    channel: Channel,
    report: UsageReport,
    model: Option<String>,
    /// The tokens that the channel in hand has not been matched with yet.
    unmatched: TokenCounts,
}

/// What is known of the channel in hand, and of those before it.
struct Comparison {
    /// The models that the channel names.
    models: BTreeSet<String>,
    /// The kinds that the better channels report.
    known_kinds: Kinds,
}

pub fn rank(channel: Channel) -> usize {
    RANKED_CHANNELS.iter().position(|ranked| *ranked == channel).unwrap_or(0)
}

pub fn is_same_attempt(first: &UsageReport, second: &UsageReport) -> bool {
    first.labels.fence == second.labels.fence && first.labels.task_id == second.labels.task_id
}

/// The model that the channel has named, in the form in which channels are compared.
pub fn model_of(report: &UsageReport) -> Option<String> {
    let model = report.labels.model.as_ref().filter(|_| report.names_model)?;
    Some(general_name(model.as_str()))
}

pub fn reconcile(lines: &[Line]) -> Vec<UsageReport> {
    let mut counted = Vec::new();
    for channel in RANKED_CHANNELS {
        let with_tokens = lines.iter().filter(|line| line.channel == channel && !line.report.tokens.is_zero());
        let entries: Vec<Entry> = with_tokens.map(|line| Entry::new(channel, line.report.clone())).collect();
        if !entries.is_empty() {
            add_channel(&mut counted, entries);
        }
    }
    for channel in RANKED_CHANNELS {
        add_costs_without_tokens(&mut counted, lines, channel);
    }

    // Telemetry does not say who pays, but a worker's harness is paid for in one way.
    let by_worker = lines.iter().rfind(|line| line.channel == Channel::Worker);
    let is_subscription = by_worker.is_some_and(|line| line.report.subscription);
    for entry in counted.iter_mut().filter(|entry| rank(entry.channel) > rank(Channel::Reported)) {
        entry.report.subscription |= is_subscription;
    }
    counted.into_iter().map(|entry| entry.report).collect()
}

fn add_channel(counted: &mut Vec<Entry>, mut entries: Vec<Entry>) {
    let comparison = Comparison {
        models: entries.iter().filter_map(|entry| entry.model.clone()).collect(),
        known_kinds: Kinds::in_any(counted.iter().map(|entry| entry.report.tokens)),
    };
    let common_kinds =
        comparison.known_kinds.common_with(Kinds::in_any(entries.iter().map(|entry| entry.report.tokens)));
    for entry in counted.iter_mut() {
        entry.unmatched = entry.report.tokens;
    }

    // The second round is for channels that disagree about a call's kinds. It compares only input and output.
    let mut improved = Vec::new();
    for kinds in [common_kinds, Kinds::default()] {
        for way in &MATCHES {
            for entry in &mut entries {
                improved.extend(comparison.match_entry(entry, counted, way, kinds));
            }
        }
    }
    counted.extend(improved);
    counted.extend(entries);
    counted.retain(|entry| entry.report.tokens.total() > 0);
}

impl Comparison {
    /// Removes from `entry` the tokens that are counted already. Returns those about which it knew more.
    fn match_entry(&self, entry: &mut Entry, counted: &mut [Entry], way: &Match, kinds: Kinds) -> Vec<Entry> {
        let mut improved = Vec::new();
        for better in counted {
            if entry.report.tokens.total() == 0 {
                break;
            }
            if better.unmatched.total() > 0
                && self.allows(way, better, entry)
                && let Some(overlap) = kinds.overlap(better.unmatched, entry.report.tokens)
            {
                improved.extend(self.match_tokens(better, entry, overlap));
            }
        }
        improved
    }

    fn allows(&self, way: &Match, better: &Entry, entry: &Entry) -> bool {
        let is_same_model = better.model.is_some() && better.model == entry.model;
        // Two names may be for one model, unless the channel in hand uses both.
        let may_be_same_model =
            || entry.model.is_none() || better.model.as_ref().is_none_or(|model| !self.models.contains(model));
        (is_same_model || (!way.same_model && may_be_same_model()))
            && (!way.same_attempt || is_same_attempt(&better.report, &entry.report))
    }

    /// Takes the overlap of the two for the same calls. If `entry` knows more about them, they leave `better` and are
    /// returned.
    fn match_tokens(&self, better: &mut Entry, entry: &mut Entry, overlap: Overlap) -> Option<Entry> {
        better.unmatched = better.unmatched.since(overlap.first);
        let new_kinds = self.known_kinds.other_parts(overlap.second);
        let duplicate = take(&mut entry.report, overlap.second);

        let improvements = Improvements::find(better, entry);
        if !improvements.any() {
            better.report.tokens += new_kinds;
            return None;
        }

        let mut report = take(&mut better.report, overlap.first);
        report.tokens += new_kinds;
        improvements.apply(&mut report, duplicate);
        Some(Entry::new(better.channel, report))
    }
}

/// What a lesser channel's line supplies for the tokens that it shares with a better one's.
struct Improvements {
    model: bool,
    kind: bool,
    pricing: bool,
}

impl Improvements {
    fn find(better: &Entry, entry: &Entry) -> Self {
        let model = better.model.is_none() && entry.model.is_some();
        let pricing = match (better.report.pricing, entry.report.pricing) {
            (Pricing::Reported { .. }, Pricing::Owner(_)) => model && better.channel != Channel::Reported,
            (Pricing::Reported { .. }, _) => false,
            _ if model => true,
            (Pricing::Unknown { .. }, Pricing::Reported { .. }) => true,
            // A worker's calls are priced one by one, and cost the same whether or not telemetry is on.
            (Pricing::BuiltIn(_), Pricing::Reported { .. }) => better.channel != Channel::Worker,
            _ => false,
        };
        let is_own_kind = |kind: &Option<Label>| kind.as_ref().is_some_and(|kind| *kind != Label::task());
        let kind = entry.channel == Channel::Reported
            && is_own_kind(&entry.report.labels.kind)
            && !is_own_kind(&better.report.labels.kind);
        Self { model, kind, pricing }
    }

    fn any(&self) -> bool {
        self.model || self.kind || self.pricing
    }

    fn apply(&self, report: &mut UsageReport, duplicate: UsageReport) {
        if self.model {
            report.labels.model = duplicate.labels.model;
            report.names_model = true;
        }
        if self.kind {
            report.labels.kind = duplicate.labels.kind;
        }
        if self.pricing {
            report.pricing = duplicate.pricing;
        }
    }
}

/// Such a cost may be for tokens that other channels have reported, so it counts only as far as it exceeds their cost.
fn add_costs_without_tokens(counted: &mut Vec<Entry>, lines: &[Line], channel: Channel) {
    let of_others = counted.iter().filter(|entry| entry.channel != channel);
    let mut covered = of_others.filter_map(|entry| cost_of(&entry.report)).fold(0, u64::saturating_add);

    for line in lines.iter().filter(|line| line.channel == channel && line.report.tokens.is_zero()) {
        let cost = cost_of(&line.report).unwrap_or(0);
        let pricing = Pricing::Reported { micro_usd: cost.saturating_sub(covered) };
        covered = covered.saturating_sub(cost);
        counted.push(Entry::new(channel, UsageReport { pricing, ..line.report.clone() }));
    }
}

impl Entry {
    fn new(channel: Channel, report: UsageReport) -> Self {
        Self { channel, model: model_of(&report), report, unmatched: TokenCounts::default() }
    }
}
