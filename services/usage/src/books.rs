//! The totals, how each event changes them, and the answers that they give.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crewbus_protocol::{
    Label, Name, Refusal, TaskId, Timestamp,
    usage::{
        Budget, Channel, Charge, Cost, Costs, Dimension, Event, Group, MICROS_PER_USD, Payer, PriceTable, Spending,
        Totals, Unit,
    },
};
use crewbus_replica::{Deadline, Effects, Reply, Rollup, RollupQuery, Series};
use serde::{Deserialize, Serialize};

use crate::{
    Cx, Decided, Timer, budgets,
    counting::{Heard, meter_key},
    prices,
};

pub(crate) const AT_ONCE: Deadline = Deadline::At(Timestamp::UNIX_EPOCH);
pub(crate) const SLOWEST_TICK: Duration = Duration::from_secs(60);
const FASTEST_TICK: Duration = Duration::from_millis(200);

/// Tasks are many, so the queries that do not name them have totals of their own.
const DAYS: Series = Series("days", &[Dimension::Agent, Dimension::Kind, Dimension::Model]);
const TASKS: Series = Series("tasks", &[Dimension::Agent, Dimension::Kind, Dimension::Model, Dimension::Task]);
const MODEL: usize = 2;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    days: Rollup<Totals>,
    tasks: Rollup<Totals>,
    pub(crate) heard: BTreeMap<Name, Heard>,
    /// The task that each agent has worked on most recently.
    pub(crate) last_task: BTreeMap<Name, TaskId>,
    pub(crate) running: BTreeMap<TaskId, Clock>,
    pub(crate) working_on: BTreeSet<(Name, TaskId)>,
    pub(crate) prices: PriceTable,
    pub(crate) budgets: BTreeMap<String, Budget>,
    /// Those whose work the other services have been told to stop.
    pub(crate) stopped: BTreeSet<Payer>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Clock {
    pub agent: Name,
    pub since: Timestamp,
}

fn spending(group: Group, totals: Totals) -> Spending {
    let Totals { tokens_in, tokens_out, micro_usd, running_ms, .. } = totals;
    let is_known = micro_usd > 0 || totals.unpriced_tokens() < totals.tokens();
    let cost_usd = is_known.then(|| micro_usd as f64 / MICROS_PER_USD);
    Spending { group, tokens_in, tokens_out, cost_usd, unpriced_tokens: totals.unpriced_tokens(), running_ms }
}

impl Usage {
    /// Tokens with no reported cost are priced by the table as it is now.
    pub(crate) fn sum(&self, cost: &Cost, table: &PriceTable, cx: &Cx) -> Result<Vec<(Group, Totals)>, Refusal> {
        let Cost { from, to, agent_id, task_id, by } = cost;
        let only = [
            (Dimension::Agent, agent_id.as_ref().map(Name::as_str)),
            (Dimension::Task, task_id.as_ref().map(TaskId::as_str)),
        ];
        let (rollup, series) =
            if task_id.is_some() || by.contains(&Dimension::Task) { (&self.tasks, TASKS) } else { (&self.days, DAYS) };
        let query = RollupQuery { from: *from, to: *to, filters: &only, group_by: by };
        rollup.sum(&series, &query, &cx.archive, |labels, totals| prices::fill_in(*totals, labels[MODEL], table))
    }

    pub(crate) fn cost(&self, cost: &Cost, cx: &Cx) -> Decided {
        cost.agent_id.iter().try_for_each(|name| cx.crew.require_known(name))?;
        let (sums, mut total) = (self.sum(cost, &self.prices, cx)?, Totals::default());
        sums.iter().for_each(|(_, totals)| total += totals);
        let rows = sums.into_iter().map(|(group, totals)| spending(group, totals)).collect();
        Reply::success(&Costs { rows, total: spending(Group::default(), total) }).into()
    }

    /// Often enough to stop within a fiftieth of the smallest budget of time.
    pub(crate) fn tick(&self) -> Deadline {
        let limits = self.budgets.values().filter(|budget| budget.unit == Unit::Milliseconds);
        let shortest = limits.map(|budget| Duration::from_millis(budget.limit as u64) / 50).min();
        Deadline::After(shortest.unwrap_or(SLOWEST_TICK).clamp(FASTEST_TICK, SLOWEST_TICK))
    }

    fn charge(&mut self, agent: &Name, charge: &Charge, fx: &mut Effects<Timer>) {
        let Charge { day, kind, model, task_id, totals } = charge;
        let [kind, model] = [kind, model].map(|label| label.as_ref().map_or("", Label::as_str));
        let labels = [agent.as_str(), kind, model, task_id.as_ref().map_or("", TaskId::as_str)];
        self.days.add(&DAYS, *day, &labels[..3], totals, fx);
        self.tasks.add(&TASKS, *day, &labels, totals, fx);
        let payers = [Payer::Agent(agent.clone()), Payer::Agent(Name::crew())];
        for payer in payers.into_iter().chain(task_id.clone().map(Payer::Task)) {
            let prefix = budgets::prefix(&payer);
            let own = self.budgets.range_mut(prefix.clone()..).take_while(|(id, _)| id.starts_with(&prefix));
            for (_, budget) in own.filter(|(_, budget)| budget.payer() == payer && budgets::covers(budget, *day)) {
                budgets::spend(budget, totals, prices::price_of(model, &self.prices));
                if budgets::due_state(budget) != budget.state || budgets::is_newly_blind(budget) {
                    fx.start_timer(Timer::Review, AT_ONCE);
                }
            }
        }
    }

    pub(crate) fn record(&mut self, event: &Event, at: Timestamp, fx: &mut Effects<Timer>) {
        match event {
            Event::UsageCounted { agent, channel, reached, charges } => {
                if *channel != Channel::Bus {
                    self.heard.entry(agent.clone()).or_default().add(*channel, *reached, charges, at);
                }
                charges.iter().for_each(|charge| self.charge(agent, charge, fx));
            }
            Event::MeterRead { meter, used } => fx.archive(meter_key(meter), used),
            Event::ChannelsReset { agent } => _ = self.heard.remove(agent),
            Event::UsageWhileDisabled { .. } => {}
            Event::ClockSet { task_id, agent } => {
                if let Some(old) = self.running.remove(task_id) {
                    self.working_on.remove(&(old.agent, task_id.clone()));
                }
                if let Some(agent) = agent {
                    self.running.insert(task_id.clone(), Clock { agent: agent.clone(), since: at });
                    self.working_on.insert((agent.clone(), task_id.clone()));
                    self.last_task.insert(agent.clone(), task_id.clone());
                    fx.start_timer_unless_running(Timer::Clock, self.tick());
                }
            }
            Event::PricesSet { prices } => self.prices = prices.clone(),
            Event::BudgetSet { budget } | Event::BudgetWarning { budget } | Event::BudgetExceeded { budget } => {
                self.budgets.insert(budget.id.clone(), budget.clone());
                fx.start_timer(Timer::Review, AT_ONCE);
                if budget.unit == Unit::Milliseconds {
                    fx.start_timer(Timer::Clock, AT_ONCE);
                }
            }
            Event::BudgetRemoved { id } => {
                self.budgets.remove(id);
                fx.start_timer(Timer::Review, AT_ONCE);
            }
            Event::BudgetHasUnpricedTokens { id } => {
                self.budgets.get_mut(id).expect("it was set first").has_reported_unpriced = true
            }
            Event::BudgetEnforced { on, reason: Some(_) } => _ = self.stopped.insert(on.clone()),
            Event::BudgetEnforced { on, reason: None } => _ = self.stopped.remove(on),
        }
    }
}
