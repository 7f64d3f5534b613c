//! How each ledger event changes the service's state.

use crewbus_protocol::{
    Fence, Name, TaskId, Timestamp,
    usage::{Budget, Charge, Event, Payer, Unit},
};
use crewbus_replica::Effects;

use crate::{
    attempts::EndedAttempt,
    budget::{self, Direction},
    rows::{DAY_SERIES, Row, RowLabels, TASK_SERIES},
    state::{RunningAttempt, Usage, meter_key, outcome_key},
    timer::{AT_ONCE, Timer},
};

impl Usage {
    pub(crate) fn apply_event(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        match event {
            Event::UsageCounted { agent, channel, reports, charges, refunds, .. } => {
                if !reports.is_empty() {
                    let run = self.runs.entry(agent.clone()).or_default();
                    run.last_report_at = at;
                    run.add(*channel, reports);
                    run.forget_oldest();
                }
                for charge in charges {
                    self.add_charge(agent, charge, Direction::Charge, effects);
                }
                for refund in refunds {
                    self.add_charge(agent, refund, Direction::Refund, effects);
                }
            }
            Event::MeterRead { meter, used } => effects.archive(meter_key(meter), used),
            Event::ChannelsReset { agent } => {
                self.runs.remove(agent);
            }
            Event::UsageWhileDisabled { .. } => {}
            Event::ClockSet { task_id, agent, fence } => self.set_clock(task_id, agent.as_ref(), *fence, at, effects),
            Event::AttemptOutcomeSet { fence, outcome } => effects.archive(outcome_key(*fence), outcome),
            Event::PricesSet { prices, version } => self.prices.set(prices.clone(), *version),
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

    /// Adds a charge or a refund to the totals, and to the budgets of its agent, the crew and its task.
    fn add_charge(&mut self, agent: &Name, charge: &Charge, direction: Direction, effects: &mut Effects<Timer>) {
        let labels = RowLabels::of_charge(agent, charge);
        let row = match direction {
            Direction::Charge => Row::charge(charge.totals),
            Direction::Refund => Row::refund(charge.totals),
        };
        for (totals, series) in [(&mut self.day_totals, &DAY_SERIES), (&mut self.task_totals, &TASK_SERIES)] {
            let stored = labels.to_stored(series);
            let stored: Vec<&str> = stored.iter().map(String::as_str).collect();
            totals.add(series, charge.labels.day, &stored, &row, effects);
        }

        self.add_to_budgets(&Payer::Agent(agent.clone()), charge, direction, effects);
        self.add_to_budgets(&Payer::Agent(Name::crew()), charge, direction, effects);
        if let Some(task_id) = &charge.labels.task_id {
            self.add_to_budgets(&Payer::Task(task_id.clone()), charge, direction, effects);
        }
    }

    fn add_to_budgets(&mut self, payer: &Payer, charge: &Charge, direction: Direction, effects: &mut Effects<Timer>) {
        let prefix = budget::id_prefix(payer);
        for (id, budget) in self.budgets.range_mut(prefix.clone()..) {
            if !id.starts_with(&prefix) {
                break;
            }
            // A task's id may contain `/`, so the prefix alone does not prove whose budget it is.
            if budget.payer() != *payer || !budget::covers_day(budget, charge.labels.day) {
                continue;
            }

            budget::add_charge(budget, charge, direction, &self.prices);
            if budget::state_for_spending(budget) != budget.state || budget::has_unreported_unpriced_tokens(budget) {
                effects.start_timer(Timer::ReviewBudgets, AT_ONCE);
            }
        }
    }

    /// Starts a task's clock from `at` for an agent or, with no agent, stops it.
    fn set_clock(
        &mut self,
        task_id: &TaskId,
        agent: Option<&Name>,
        fence: Option<Fence>,
        at: Timestamp,
        effects: &mut Effects<Timer>,
    ) {
        if let Some(previous) = self.running.remove(task_id) {
            self.working_on.remove(&(previous.agent.clone(), task_id.clone()));
            if agent != Some(&previous.agent) || fence != previous.fence {
                let ended = EndedAttempt { task_id: task_id.clone(), fence: previous.fence, ended_at: at };
                self.ended.add(previous.agent, ended);
            }
        }
        if let Some(agent) = agent {
            self.running.insert(task_id.clone(), RunningAttempt { agent: agent.clone(), fence, charged_until: at });
            self.working_on.insert((agent.clone(), task_id.clone()));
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
