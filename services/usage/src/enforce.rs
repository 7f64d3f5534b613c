//! Enforces budgets: warns, stops work, and asks the Chief.
//!
//! All of that happens in a *review*, which compares each budget's spending with what has been done about it so far.
//! Other code only changes a budget and starts the review timer. So it cannot forget to stop work, or to resume it.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Name, ServiceName, TaskId,
    delegation::Halt,
    escalation::{Action, Choice, EscalationType, Situation},
    pluralize,
    service_message::{Caller, ServiceMessage},
    usage::{Amendment, Budget, BudgetState, Event, Payer, Period},
};
use crewbus_replica::{Context, Deadline};

use crate::{
    budget::{extension_amount, has_unreported_unpriced_tokens, state_for_spending, with_current_state},
    state::Usage,
    timer::Timer,
};

impl Usage {
    pub(crate) fn review_budgets(&self, cx: &mut Context<Self>) {
        for budget in self.budgets.values() {
            self.review_budget(budget, cx);
        }

        // A change to a budget starts another review, which sees the new state and enforces it.
        let changes_a_budget = |event: &Event| !matches!(event, Event::BudgetHasUnpricedTokens { .. });
        if cx.recorded_events().any(changes_a_budget) {
            return;
        }
        self.stop_and_resume_work(cx);

        let period_ends = self.budgets.values().filter_map(|budget| budget.ends_at);
        if let Some(next_end) = period_ends.filter(|end| *end > cx.now.wall).min() {
            cx.effects().start_timer(Timer::ReviewBudgets, Deadline::At(next_end));
        }
    }

    fn review_budget(&self, budget: &Budget, cx: &mut Context<Self>) {
        let new_state = state_for_spending(budget);
        // Spending can fall, since a better report of a call may replace an earlier one.
        let is_no_longer_exceeded = budget.state == BudgetState::Exceeded && new_state != BudgetState::Exceeded;
        let has_period_ended = budget.ends_at.is_some_and(|end| end <= cx.now.wall);
        if is_no_longer_exceeded || has_period_ended {
            if let Err(refusal) = self.recount_budget(budget.clone(), &self.prices, cx) {
                tracing::warn!("the budget {} was not counted again: {refusal}", budget.id);
            }
            return;
        }

        if new_state > budget.state {
            report_worse_state(with_current_state(budget), cx);
        }
        if has_unreported_unpriced_tokens(budget) {
            report_unpriced_tokens(budget, cx);
        }
    }

    /// Stops each payer that a budget should stop, and resumes each that no budget stops any longer.
    fn stop_and_resume_work(&self, cx: &mut Context<Self>) {
        let stopping_budgets = self.budgets.values().filter(|budget| budget.stops_work());
        let should_be_stopped: BTreeMap<_, _> = stopping_budgets.map(|budget| (budget.payer(), budget)).collect();

        for payer in &self.stopped {
            if !should_be_stopped.contains_key(payer) {
                set_stop_reason(payer, None, cx);
            }
        }
        for (payer, budget) in &should_be_stopped {
            if !self.stopped.contains(payer) {
                set_stop_reason(payer, Some(budget.to_string()), cx);
            }
        }
    }

    /// Stops a task that someone has begun although it should be stopped. That happens if its budget was spent before
    /// the task was added, since `delegation` then had no task to stop.
    pub(crate) fn stop_task_again(&self, task_id: &TaskId, cx: &mut Context<Self>) {
        let payer = Payer::Task(task_id.clone());
        if self.stopped.contains(&payer)
            && let Some(budget) = self.budgets.values().find(|budget| budget.stops_work() && budget.payer() == payer)
        {
            set_stop_reason(&payer, Some(budget.to_string()), cx);
        }
    }
}

/// Has the `registry` service stop an agent, or `delegation` stop a task. With no reason, the work resumes.
fn set_stop_reason(payer: &Payer, reason: Option<String>, cx: &mut Context<Usage>) {
    match payer {
        Payer::Agent(name) => {
            let message = ServiceMessage::OverBudget { name: name.clone(), reason: reason.clone() };
            cx.send_message(ServiceName::Registry, message);
        }
        Payer::Task(task_id) => {
            let halt = Halt { id: task_id.clone(), reason: reason.clone() };
            // No request waits for the reply, so the request key is empty.
            cx.forward_with_key("", Caller::new(ServiceName::Usage.sender_name()), &halt);
        }
    }
    cx.record(Event::BudgetEnforced { on: payer.clone(), reason });
}

/// Records that the budget has just reached its `warning` or its `exceeded` state, and tells those concerned.
fn report_worse_state(budget: Budget, cx: &mut Context<Usage>) {
    let subject = event_subject(&budget, cx);
    if budget.state != BudgetState::Exceeded {
        warn_agent_and_chief(&budget, &format!("A budget is nearly spent: {budget}."), cx);
        cx.record_for(&subject, Event::BudgetWarning { budget });
        return;
    }

    if budget.stops_work() {
        ask_chief(&budget, cx);
    } else {
        warn_agent_and_chief(&budget, &format!("A budget is spent, and the work goes on: {budget}."), cx);
    }
    cx.record_for(&subject, Event::BudgetExceeded { budget });
}

fn report_unpriced_tokens(budget: &Budget, cx: &mut Context<Usage>) {
    let id = &budget.id;
    let tokens = pluralize(budget.unpriced_tokens as usize, "token");
    let notice = format!(
        "The budget {id} cannot see {tokens} with no price; give their model a price with `crewbus price set`, or set \
         a budget in tokens."
    );
    cx.send_notice(&Name::chief(), &notice);
    cx.record_for(event_subject(budget, cx), Event::BudgetHasUnpricedTokens { id: id.clone() });
}

/// The name under which a budget's events are recorded: its agent's, or else this service's.
fn event_subject(budget: &Budget, cx: &Context<Usage>) -> Name {
    budget.agent_id.as_ref().unwrap_or(cx.caller_name()).clone()
}

fn warn_agent_and_chief(budget: &Budget, notice: &str, cx: &mut Context<Usage>) {
    if let Some(agent) = &budget.agent_id
        && !agent.is_chief()
    {
        cx.send_notice(agent, notice);
    }
    cx.send_notice(&Name::chief(), notice);
}

fn ask_chief(budget: &Budget, cx: &mut Context<Usage>) {
    let situation = Situation {
        summary: format!("A budget is spent: {budget}."),
        impact: "The work under it has stopped. Its commits are kept, and no attempt is used.".to_owned(),
        ..Situation::default()
    };
    cx.raise_alarm(&budget.id, EscalationType::BudgetExceeded, situation, options_for_chief(budget));
}

fn options_for_chief(budget: &Budget) -> Vec<Choice> {
    let amend = |change| [Action::AmendBudget { id: budget.id.clone(), change }];
    let amount = budget.unit.format_amount(extension_amount(budget));
    let how_long = match budget.period {
        Period::Day => "for the rest of today",
        Period::Month => "for the rest of this month",
        Period::Total => "from now on",
    };

    let extend =
        Choice::new("extend", format!("Allow {amount} more {how_long}"), "You are asked again if that is spent");
    let waive = Choice::new("waive", format!("Set no limit {how_long}"), "This budget stops nothing in that time");
    let wait = match budget.ends_at {
        Some(end) => {
            let description = format!("Stay stopped until {}", end.format("%F %R UTC"));
            Choice::new("wait", description, "The work then resumes by itself")
        }
        None => Choice::new("wait", "Stay stopped", "You can resume the work with `crewbus budget extend ID`"),
    };
    let mut options =
        vec![extend.with_actions(amend(Amendment::Extend)), waive.with_actions(amend(Amendment::Waive)), wait];

    if let Some(task_id) = &budget.task_id {
        let cancel = Choice::new("cancel", "Cancel the task", "The tasks that wait for it are canceled too");
        options.push(cancel.with_actions([Action::Cancel { task_id: task_id.clone() }]));
    }
    options
}
