//! How each ledger event changes the service's state.

use crewbus_protocol::{
    Label, Name, TaskId, Timestamp,
    usage::{Budget, Channel, Charge, Event, Payer, Totals, Unit},
};
use crewbus_replica::Effects;

use crate::{
    budget,
    count::merge_charge,
    prices::price_of,
    state::{DAY_SERIES, RunningAttempt, TASK_SERIES, Usage, meter_key},
    timer::{AT_ONCE, Timer},
};

/// How many of a run's unpriced charges are kept. A cost that is reported later cannot be matched with an older one.
const MAX_UNPRICED_CHARGES: usize = 16;

impl Usage {
    pub(crate) fn apply_event(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        match event {
            Event::UsageCounted { agent, channel, reached, charges } => {
                if *channel != Channel::Bus {
                    self.add_to_run(agent, *channel, *reached, charges, at);
                }
                for charge in charges {
                    self.add_charge(agent, charge, effects);
                }
            }
            Event::MeterRead { meter, used } => effects.archive(meter_key(meter), used),
            Event::ChannelsReset { agent } => {
                self.runs.remove(agent);
            }
            Event::UsageWhileDisabled { .. } => {}
            Event::ClockSet { task_id, agent } => self.set_clock(task_id, agent.as_ref(), at, effects),
            Event::PricesSet { prices } => self.prices = prices.clone(),
            Event::BudgetSet { budget } | Event::BudgetWarning { budget } | Event::BudgetExceeded { budget } => {
                self.store_budget(budget, effects);
            }
            Event::BudgetRemoved { id } => {
                self.budgets.remove(id);
                effects.start_timer(Timer::ReviewBudgets, AT_ONCE);
            }
            Event::BudgetHasUnpricedTokens { id } => {
                let budget = self.budgets.get_mut(id).expect("a budget is set before it counts anything");
                budget.has_reported_unpriced = true;
            }
            Event::BudgetEnforced { on: payer, reason } => {
                if reason.is_some() {
                    self.stopped.insert(payer.clone());
                } else {
                    self.stopped.remove(payer);
                }
            }
        }
    }

    fn add_to_run(&mut self, agent: &Name, channel: Channel, channel_total: Totals, charges: &[Charge], at: Timestamp) {
        let run = self.runs.entry(agent.clone()).or_default();
        run.last_report_at = at;
        run.channels.insert(channel, channel_total);

        let unpriced = &mut run.unpriced_charges;
        for charge in charges {
            merge_charge(unpriced, charge.clone());
        }
        unpriced.retain(|charge| charge.totals.unpriced_tokens() > 0);
        unpriced.drain(..unpriced.len().saturating_sub(MAX_UNPRICED_CHARGES));
    }

    /// Adds a charge to the totals, and to the budgets of its agent, the crew and its task.
    fn add_charge(&mut self, agent: &Name, charge: &Charge, effects: &mut Effects<Timer>) {
        let kind = charge.kind.as_ref().map_or("", Label::as_str);
        let model = charge.model.as_ref().map_or("", Label::as_str);
        let task = charge.task_id.as_ref().map_or("", TaskId::as_str);
        self.day_totals.add(&DAY_SERIES, charge.day, &[agent.as_str(), kind, model], &charge.totals, effects);
        self.task_totals.add(&TASK_SERIES, charge.day, &[agent.as_str(), kind, model, task], &charge.totals, effects);

        self.add_to_budgets(&Payer::Agent(agent.clone()), charge, model, effects);
        self.add_to_budgets(&Payer::Agent(Name::crew()), charge, model, effects);
        if let Some(task_id) = &charge.task_id {
            self.add_to_budgets(&Payer::Task(task_id.clone()), charge, model, effects);
        }
    }

    fn add_to_budgets(&mut self, payer: &Payer, charge: &Charge, model: &str, effects: &mut Effects<Timer>) {
        let prefix = budget::id_prefix(payer);
        for (id, budget) in self.budgets.range_mut(prefix.clone()..) {
            if !id.starts_with(&prefix) {
                break;
            }
            // A task's id may contain `/`, so the prefix alone does not prove whose budget it is.
            if budget.payer() != *payer || !budget::covers_day(budget, charge.day) {
                continue;
            }

            budget::add_spending(budget, &charge.totals, price_of(model, &self.prices));
            if budget::state_for_spending(budget) != budget.state || budget::has_unreported_unpriced_tokens(budget) {
                effects.start_timer(Timer::ReviewBudgets, AT_ONCE);
            }
        }
    }

    /// Starts a task's clock from `at` for an agent or, with no agent, stops it.
    fn set_clock(&mut self, task_id: &TaskId, agent: Option<&Name>, at: Timestamp, effects: &mut Effects<Timer>) {
        if let Some(previous) = self.running.remove(task_id) {
            self.working_on.remove(&(previous.agent, task_id.clone()));
        }
        if let Some(agent) = agent {
            self.running.insert(task_id.clone(), RunningAttempt { agent: agent.clone(), charged_until: at });
            self.working_on.insert((agent.clone(), task_id.clone()));
            self.last_task.insert(agent.clone(), task_id.clone());
            effects.start_timer_unless_running(Timer::ChargeRunningTime, self.charge_interval());
        }
    }

    fn store_budget(&mut self, budget: &Budget, effects: &mut Effects<Timer>) {
        self.budgets.insert(budget.id.clone(), budget.clone());
        effects.start_timer(Timer::ReviewBudgets, AT_ONCE);
        if budget.unit == Unit::Milliseconds {
            // The interval between charges depends on the budgets of time, so it must be chosen again.
            effects.start_timer(Timer::ChargeRunningTime, AT_ONCE);
        }
    }
}
