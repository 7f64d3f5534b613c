//! Counts each of a harness's calls once, however often and through whichever source it is stated.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Label, Timestamp, fingerprint,
    usage::{MAX_TOKENS, MAX_USD, Sample, TokenCounts, TokenUsage},
};
use indexmap::IndexMap;

use crate::usage_record::{Call, ModelTotals, UsageRecord, merge_by_model};

/// Further calls of one run are counted only through its totals.
const MAX_CALLS: usize = 200_000;
/// The stored totals of further sessions of one run are ignored.
const MAX_SESSIONS: usize = 1_000;

#[derive(Default)]
pub struct Tally {
    /// A call from before this time belongs to an earlier run.
    started_at: Timestamp,
    /// Whether the run continues a session.
    pub is_resumed: bool,
    /// The calls by the fingerprints of their ids, in the order in which they were first stated.
    calls: IndexMap<u64, KnownCall>,
    printed_totals: Option<UsageRecord>,
    stored_totals: BTreeMap<String, Vec<ModelTotals>>,
    /// The sum of everything that has been counted.
    counted: BTreeMap<Option<Label>, TokenCounts>,
    /// What has been counted and not yet taken.
    new: Vec<Sample>,
}

#[derive(Default)]
struct KnownCall {
    /// The highest counts that any source has stated.
    stated: Call,
    counted: TokenCounts,
    counted_cache_write_1h: u64,
    is_from_earlier_run: bool,
}

impl Tally {
    pub fn new(started_at: Timestamp) -> Self {
        Self { started_at, ..Self::default() }
    }

    pub fn add(&mut self, record: UsageRecord) {
        match record {
            UsageRecord::Call(call) => self.add_call(call),
            UsageRecord::StoredTotals { session, models } => {
                if self.stored_totals.len() < MAX_SESSIONS {
                    self.stored_totals.insert(session, models);
                }
            }
            UsageRecord::RunTotals(_) | UsageRecord::SessionTotals(_) => self.printed_totals = Some(record),
        }
    }

    /// A call is held back until it is complete, because its price can depend on its size.
    fn add_call(&mut self, call: Call) {
        let key = fingerprint(&call.id);
        if self.calls.len() >= MAX_CALLS && !self.calls.contains_key(&key) {
            return;
        }
        let entry = self.calls.entry(key);
        let index = entry.index();
        let known = entry.or_default();

        if call.at.is_some_and(|at| at < self.started_at) {
            known.is_from_earlier_run = true;
            self.is_resumed = true;
        }
        let stated = &mut known.stated;
        stated.tokens = stated.tokens.combine(call.tokens, u64::max);
        stated.tokens_cache_write_1h = stated.tokens_cache_write_1h.max(call.tokens_cache_write_1h);
        stated.is_local |= call.is_local;
        if stated.model.is_none() {
            stated.model = call.model;
        }
        if call.is_complete {
            self.count_call(index);
        }
    }

    fn count_call(&mut self, index: usize) {
        let known = &mut self.calls[index];
        if known.is_from_earlier_run {
            return;
        }
        let stated = &known.stated;
        let increase = Sample {
            tokens_cache_write_1h: stated.tokens_cache_write_1h - known.counted_cache_write_1h,
            local: stated.is_local,
            ..sample(stated.model.clone(), stated.tokens.since(known.counted))
        };
        known.counted = stated.tokens;
        known.counted_cache_write_1h = stated.tokens_cache_write_1h;
        self.count(increase);
    }

    fn count(&mut self, sample: Sample) {
        if !sample.usage.tokens.is_zero() {
            *self.counted.entry(sample.model.clone()).or_default() += sample.usage.tokens;
            self.new.push(sample);
        }
    }

    /// Counts the calls that never became complete, and then what the totals have beyond the calls.
    pub fn finish(&mut self) {
        for index in 0..self.calls.len() {
            self.count_call(index);
        }

        let stored = merge_by_model(std::mem::take(&mut self.stored_totals).into_values().flatten());
        let printed = match self.printed_totals.take() {
            Some(UsageRecord::RunTotals(models)) => merge_by_model(models),
            Some(UsageRecord::SessionTotals(models)) if !self.is_resumed => merge_by_model(models),
            _ => Vec::new(),
        };
        self.count_rest_of(&stored);
        self.count_rest_of(&printed);
        self.add_costs(&[printed, stored].concat());
    }

    /// The totals may name a model differently from its calls, or not at all. Then their sum decides how much is added,
    /// and the names only decide to which model.
    fn count_rest_of(&mut self, totals: &[ModelTotals]) {
        let do_names_agree = self.counted.keys().all(|model| totals.iter().any(|total| total.model == *model));
        let stated_sum = sum(totals.iter().map(|total| &total.tokens));
        for total in totals {
            let counted = self.counted.get(&total.model).copied().unwrap_or_default();
            let mut rest = total.tokens.since(counted);
            let mut rest_of_sum = total.tokens.total().saturating_sub(counted.total());
            if !do_names_agree {
                rest = rest.combine(stated_sum.since(self.total()), u64::min);
                rest_of_sum = rest_of_sum.min(stated_sum.total().saturating_sub(self.total().total()));
            }

            // The totals and the calls may also disagree about the kind of some tokens.
            rest.tokens_in = rest.tokens_in.min(rest_of_sum);
            rest.tokens_out = rest.tokens_out.min(rest_of_sum - rest.tokens_in);
            rest.tokens_cache_read = rest.tokens_cache_read.min(rest.tokens_in);
            rest.tokens_cache_write = rest.tokens_cache_write.min(rest.tokens_in - rest.tokens_cache_read);
            rest.tokens_reasoning = rest.tokens_reasoning.min(rest.tokens_out);

            let model = total.model.clone().or_else(|| self.most_used_model());
            self.count(sample(model, rest));
        }
    }

    /// The harness's figure replaces the bus's price for a model, so it is passed on only if it covers exactly the
    /// tokens that were counted. It has what the bus cannot know, such as fees for searches, or a new model's price.
    fn add_costs(&mut self, totals: &[ModelTotals]) {
        for (model, counted) in &self.counted {
            let covering = totals.iter().filter(|total| total.model == *model && total.tokens == *counted);
            if let Some(cost) = covering.filter_map(|total| total.cost_usd).find(|cost| *cost > 0.0) {
                let usage = TokenUsage { cost_usd: Some(cost.min(MAX_USD)), ..TokenUsage::default() };
                self.new.push(Sample { usage, model: model.clone(), ..Sample::default() });
            }
        }
    }

    fn most_used_model(&self) -> Option<Label> {
        let (model, _) = self.counted.iter().max_by_key(|(_, tokens)| tokens.total())?;
        model.clone()
    }

    fn total(&self) -> TokenCounts {
        sum(self.counted.values())
    }

    pub fn take_new(&mut self) -> Vec<Sample> {
        std::mem::take(&mut self.new)
    }
}

fn sample(model: Option<Label>, tokens: TokenCounts) -> Sample {
    let tokens = tokens.combine(tokens, |count, _| count.min(MAX_TOKENS));
    Sample { usage: TokenUsage { tokens, cost_usd: None }, model, ..Sample::default() }
}

fn sum<'a>(counts: impl Iterator<Item = &'a TokenCounts>) -> TokenCounts {
    counts.fold(TokenCounts::default(), |sum, tokens| sum.combine(*tokens, u64::saturating_add))
}
