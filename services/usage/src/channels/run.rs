//! What each channel has reported during an agent's run.

use crewbus_protocol::{
    Timestamp,
    usage::{Channel, Pricing, UsageReport},
};
use serde::{Deserialize, Serialize};

use super::{
    amounts::{share, take, try_add, weight},
    charges::Bill,
    overlap::Kinds,
    reconcile::{Line, is_same_attempt, model_of, rank, reconcile},
};

/// Beyond this, the oldest lines are forgotten, and a later report of their calls would count as new.
const MAX_LINES: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub last_report_at: Timestamp,
    /// In the order in which they last grew.
    lines: Vec<Line>,
}

impl Run {
    /// What the run's calls amount to, with each counted once.
    pub fn bill(&self) -> Bill {
        Bill::of(reconcile(&self.lines))
    }

    pub fn add(&mut self, channel: Channel, reports: &[UsageReport]) {
        // A cost that comes by itself may be for tokens in the same batch, so those go first.
        for report in reports.iter().filter(|report| !report.tokens.is_zero()) {
            self.add_line(Line { channel, report: report.clone() });
        }
        for report in reports.iter().filter(|report| report.tokens.is_zero()) {
            self.add_cost(Line { channel, report: report.clone() });
        }
    }

    fn add_line(&mut self, new: Line) {
        let mut lines = self.lines.iter_mut();
        let line = match lines.rposition(|line| line.channel == new.channel && try_add(&mut line.report, &new.report)) {
            Some(position) => self.lines.remove(position),
            None => new,
        };
        self.lines.push(line);
    }

    /// A cost with no tokens is that of tokens which its channel has reported already. It takes the place of their
    /// built-in price, and gives way to the owner's.
    fn add_cost(&mut self, cost: Line) {
        let positions = self.lines_paid_for_by(&cost);
        let Pricing::Reported { micro_usd: mut cost_left } = cost.report.pricing else { return };
        if positions.is_empty() {
            return self.add_line(cost);
        }

        let mut paid: Vec<Line> = positions.iter().rev().map(|position| self.lines.remove(*position)).collect();
        while let Some(mut line) = paid.pop() {
            let own_weight = weight(line.report.tokens);
            let later_weight: f64 = paid.iter().map(|later| weight(later.report.tokens)).sum();
            let part = share(cost_left, own_weight, own_weight + later_weight);
            cost_left -= part;

            line.report.pricing = match line.report.pricing {
                Pricing::Owner(price) => Pricing::Owner(price),
                Pricing::Reported { micro_usd } => Pricing::Reported { micro_usd: micro_usd.saturating_add(part) },
                Pricing::BuiltIn(_) | Pricing::Unknown { .. } => Pricing::Reported { micro_usd: part },
            };
            self.add_line(line);
        }
    }

    /// The positions of the model's lines in one attempt: those with no reported cost, or else all of them. An amount
    /// that the agent has entered itself is for something else.
    fn lines_paid_for_by(&self, cost: &Line) -> Vec<usize> {
        if cost.channel == Channel::Reported {
            return Vec::new();
        }
        let model = model_of(&cost.report);
        let report_at = |position: &usize| &self.lines[*position].report;
        let mut positions: Vec<usize> = (0..self.lines.len()).collect();
        positions.retain(|position| {
            let Line { channel, report } = &self.lines[*position];
            *channel == cost.channel && !report.tokens.is_zero() && (model.is_none() || model_of(report) == model)
        });

        let in_own_attempt = positions.iter().map(report_at).find(|report| is_same_attempt(report, &cost.report));
        let Some(example) = in_own_attempt.or(positions.last().map(report_at)) else { return positions };
        positions.retain(|position| is_same_attempt(report_at(position), example));

        let has_no_cost = |position: &usize| !matches!(report_at(position).pricing, Pricing::Reported { .. });
        if positions.iter().any(has_no_cost) {
            positions.retain(has_no_cost);
        }
        positions
    }

    /// Forgets the oldest calls, in every channel at once, so that what is left can still be compared.
    pub fn forget_oldest(&mut self) {
        while self.lines.len() > MAX_LINES {
            // A lesser channel's old lines mostly go along with a better one's, and only the rest go by themselves.
            let older_half = self.lines[..MAX_LINES / 2].iter().enumerate();
            let best = older_half.min_by_key(|(_, line)| rank(line.channel));
            let forgotten = self.lines.remove(best.map_or(0, |(position, _)| position));

            for channel in Channel::ALL.iter().filter(|channel| rank(**channel) > rank(forgotten.channel)) {
                self.forget_in_channel(*channel, &forgotten);
            }
            self.lines.retain(|line| !line.is_empty());
        }
    }

    fn forget_in_channel(&mut self, channel: Channel, forgotten: &Line) {
        let kinds_of = |channel| {
            let lines = self.lines.iter().chain([forgotten]).filter(|line| line.channel == channel);
            Kinds::in_any(lines.map(|line| line.report.tokens))
        };
        let common_kinds = kinds_of(channel).common_with(kinds_of(forgotten.channel));

        let forgotten = &forgotten.report;
        let model = model_of(forgotten);
        let mut lines: Vec<&mut Line> = self.lines.iter_mut().filter(|line| line.channel == channel).collect();
        if model.is_some() && lines.iter().any(|line| model_of(&line.report) == model) {
            lines.retain(|line| !line.report.names_model || model_of(&line.report) == model);
        }
        lines.sort_by_key(|line| !is_same_attempt(&line.report, forgotten));

        let mut left = forgotten.tokens;
        for kinds in [common_kinds, Kinds::default()] {
            for line in &mut lines {
                if let Some(overlap) = kinds.overlap(left, line.report.tokens) {
                    left = left.since(overlap.first);
                    take(&mut line.report, overlap.second);
                }
            }
        }
    }
}
