//! Turns a sample into reports: it finds the sample's task and attempt, and the price that its tokens have today.

use crewbus_protocol::{
    Fence, Label, Name, Role, TaskId,
    capability::REPLAY_CAPABILITY,
    usage::{
        Channel, EVAL_KIND, MICROS_PER_USD, Payer, PriceSource, Pricing, REVIEW_KIND, Sample, TokenCounts, UsageLabels,
        UsageReport,
    },
};
use crewbus_replica::Context;

use crate::{prices::Tariff, state::Usage};

/// A sample with this much input is taken for a sum of calls, so it does not get the price of a long context.
const MAX_CALL_INPUT: u64 = 1_000_000;

const REPLAY_KIND: &str = "replay";

/// Who has reported some samples, and how.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub agent: &'a Name,
    pub channel: Channel,
}

impl Usage {
    /// There are two reports if the sample has writes to a cache at two prices, and none if it is empty.
    pub(super) fn to_reports(&self, source: Source, sample: &Sample, cx: &Context<Self>) -> Vec<UsageReport> {
        let labels = self.labels_of(source, sample, cx);
        let tokens = sample.usage.tokens.with_parts_capped();
        let model = labels.model.as_ref().map_or("", Label::as_str);
        let tariff = Tariff::find(model, labels.day, sample.local, &self.prices);
        let report = |tokens, pricing| UsageReport {
            labels: labels.clone(),
            names_model: sample.model.is_some(),
            subscription: sample.subscription,
            tokens,
            pricing,
        };

        // An amount that someone has entered is a fact. One that comes with a call is only its sender's estimate.
        let is_entered = source.channel == Channel::Reported || sample.day.is_some();
        let has_owners_price = tariff.as_ref().is_some_and(|tariff| tariff.source == PriceSource::Owner);
        if let Some(cost_usd) = sample.usage.cost_usd
            && (is_entered || !has_owners_price || tokens.is_zero())
        {
            let micro_usd = (cost_usd * MICROS_PER_USD).round() as u64;
            let is_empty = micro_usd == 0 && tokens.is_zero();
            return if is_empty { Vec::new() } else { vec![report(tokens, Pricing::Reported { micro_usd })] };
        }
        if tokens.is_zero() {
            return Vec::new();
        }
        let Some(tariff) = tariff else {
            return vec![report(tokens, Pricing::Unknown { prices_version: self.prices.version })];
        };

        let is_sum = matches!(source.channel, Channel::Asp | Channel::Metrics) || tokens.tokens_in >= MAX_CALL_INPUT;
        let rates = tariff.rates((!is_sum).then_some(tokens.tokens_in));
        let pricing = if has_owners_price { Pricing::Owner } else { Pricing::BuiltIn };

        let hour_writes = sample.tokens_cache_write_1h.min(tokens.tokens_cache_write);
        let hour_tokens = TokenCounts { tokens_cache_write: hour_writes, ..TokenCounts::in_and_out(hour_writes, 0) };
        let mut reports = vec![
            report(tokens.since(hour_tokens), pricing(rates.price())),
            report(hour_tokens, pricing(rates.price_with_hour_cache())),
        ];
        reports.retain(|report| !report.tokens.is_zero());
        reports
    }

    fn labels_of(&self, source: Source, sample: &Sample, cx: &Context<Self>) -> UsageLabels {
        let named_task = sample.task_id.as_ref().filter(|task_id| self.may_charge_task(source, task_id, cx));
        // A replay's commands are told the id of the task that they do again, and must not add to its cost.
        let is_replay = is_replaying(source.agent, cx);
        // An agent may be tested while it works on a task.
        let is_eval = sample.kind.as_ref().is_some_and(|kind| kind.as_str() == EVAL_KIND);
        let task_id = named_task.or_else(|| self.likely_task(source, cx).filter(|_| !is_eval)).filter(|_| !is_replay);
        let named_fence = sample.fence.filter(|_| named_task.is_some() && !is_replay);
        let default_kind = if is_replay { REPLAY_KIND.parse().ok() } else { task_id.is_some().then(Label::task) };
        // The bus names the model of each call that it makes, and its other charges are not for a model.
        let default_model = cx.crew.rights(source.agent).model.as_ref().filter(|_| source.channel != Channel::Bus);

        UsageLabels {
            day: sample.day.unwrap_or(cx.now.wall.date_naive()),
            kind: sample.kind.clone().or(default_kind),
            model: sample.model.as_ref().or(default_model).cloned(),
            task_id: task_id.cloned(),
            fence: named_fence.or_else(|| self.likely_fence(source.agent, task_id?, sample)),
        }
    }

    /// The task that the agent is working on. For a channel that reports by itself, and late, it may be one that has
    /// just ended.
    pub(super) fn likely_task(&self, source: Source, cx: &Context<Self>) -> Option<&TaskId> {
        let is_delayed = matches!(source.channel, Channel::Asp | Channel::Traces | Channel::Logs | Channel::Metrics);
        let just_ended = self.ended.just_ended(source.agent, cx.now.wall).filter(|_| is_delayed);
        self.current_task(source.agent).or(just_ended.map(|attempt| &attempt.task_id))
    }

    /// If the agent is working on several tasks, it is the one whose id sorts first.
    fn current_task(&self, agent: &Name) -> Option<&TaskId> {
        let lowest_id: TaskId = "!".parse().expect("the first printable character is a valid id");
        let (worker, task_id) = self.working_on.range((agent.clone(), lowest_id)..).next()?;
        (worker == agent).then_some(task_id)
    }

    /// A review is of the attempt that was submitted last. Other usage belongs to the agent's own latest attempt.
    fn likely_fence(&self, agent: &Name, task_id: &TaskId, sample: &Sample) -> Option<Fence> {
        if let Some(attempt) = self.running.get(task_id).filter(|attempt| attempt.agent == *agent) {
            attempt.fence
        } else if sample.kind.as_ref().is_some_and(|kind| kind.as_str() == REVIEW_KIND) {
            self.ended.latest_fence(task_id)
        } else {
            self.ended.latest_by(agent, task_id)?.fence
        }
    }

    /// An agent cannot spend the budget of a task that it has had nothing to do with.
    fn may_charge_task(&self, source: Source, task_id: &TaskId, cx: &Context<Self>) -> bool {
        let Source { agent, channel } = source;
        channel == Channel::Bus
            || self.budgets_of(&Payer::Task(task_id.clone())).next().is_none()
            || self.running.get(task_id).is_some_and(|attempt| attempt.agent == *agent)
            || self.ended.latest_by(agent, task_id).is_some()
            || cx.crew.has_role(agent, Role::Judge)
            || cx.crew.has_role(agent, Role::Chief)
    }
}

/// Whether the agent's latest run is one of `eval replay`.
fn is_replaying(agent: &Name, cx: &Context<Usage>) -> bool {
    let capabilities = cx.crew.availability(agent).map_or(&[][..], |availability| &availability.capabilities);
    capabilities.iter().any(|capability| capability.as_str() == REPLAY_CAPABILITY)
}
