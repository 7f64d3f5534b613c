//! Warning, stopping work and asking the Chief. A review compares what is so with what has been done about it, so no
//! path through the rules can forget to stop work, or to let it go on.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Name, ServiceName, TaskId,
    delegation::Halt,
    escalation::{Action, Choice, EscalationType, Situation},
    pluralize,
    service_message::{Caller, ServiceMessage},
    usage::{Amendment, Budget, BudgetState, Event, Payer, Period},
};
use crewbus_replica::Deadline;

use crate::{
    Cx, Timer, Usage,
    budgets::{due_state, extension, is_newly_blind},
};

fn warn(budget: &Budget, news: &str, cx: Cx) {
    let agent = budget.agent_id.iter().filter(|name| !name.is_chief());
    agent.chain([&Name::chief()]).for_each(|to| cx.send_notice(to, news));
}

fn ask_chief(budget: &Budget, cx: Cx) {
    let amend = |change| [Action::AmendBudget { id: budget.id.clone(), change }];
    let rest = match budget.period {
        Period::Day => "for the rest of today",
        Period::Month => "for the rest of this month",
        Period::Total => "from now on",
    };
    let more = budget.unit.format_amount(extension(budget));
    let mut options = vec![
        Choice::new("extend", format!("Allow {more} more {rest}"), "You are asked again if that is spent")
            .with_actions(amend(Amendment::Extend)),
        Choice::new("waive", format!("Set no limit {rest}"), "Nothing stops it until then")
            .with_actions(amend(Amendment::Waive)),
        match budget.ends_at {
            Some(end) => Choice::new(
                "wait",
                format!("Stay stopped until {}", end.format("%F %R UTC")),
                "It then goes on by itself",
            ),
            None => Choice::new("wait", "Stay stopped", "`crewbus budget extend ID` ends that"),
        },
    ];
    options.extend(budget.task_id.clone().map(|task_id| {
        Choice::new("cancel", "Do without the task", "What waits for it goes too")
            .with_actions([Action::Cancel { task_id }])
    }));
    let situation = Situation {
        summary: format!("A budget is spent: {budget}."),
        impact: "The work under it has stopped. Its commits are kept, and no attempt is used.".to_owned(),
        ..Situation::default()
    };
    cx.raise_alarm(&budget.id, EscalationType::BudgetExceeded, situation, options);
}

fn enforce(payer: &Payer, reason: Option<String>, cx: Cx) {
    match payer.clone() {
        Payer::Agent(name) => {
            cx.send_message(ServiceName::Registry, ServiceMessage::OverBudget { name, reason: reason.clone() })
        }
        Payer::Task(id) => {
            cx.forward_with_key("", Caller::new(ServiceName::Usage.sender_name()), &Halt { id, reason: reason.clone() })
        }
    }
    cx.record(Event::BudgetEnforced { on: payer.clone(), reason });
}

impl Usage {
    /// Someone has begun a task that is stopped, so its budget was spent before it was added.
    pub(crate) fn stop_again(&self, id: &TaskId, cx: Cx) {
        let payer = Payer::Task(id.clone());
        if self.stopped.contains(&payer)
            && let Some(budget) = self.budgets.values().find(|one| one.stops_work() && one.payer() == payer)
        {
            enforce(&payer, Some(budget.to_string()), cx);
        }
    }

    fn review_one(&self, old: &Budget, cx: Cx) {
        // A reported cost may be less than the estimate that it replaces.
        let has_fallen = old.state == BudgetState::Exceeded && due_state(old) < old.state;
        if has_fallen || old.ends_at.is_some_and(|end| end <= cx.now.wall) {
            _ = self.restate(old.clone(), &self.prices, cx);
            return;
        }
        let budget = Budget { state: due_state(old), ..old.clone() };
        let whose = budget.agent_id.clone().unwrap_or_else(|| cx.caller_name().clone());
        match budget.state {
            state if state <= old.state => {}
            BudgetState::Exceeded => {
                if budget.stops_work() {
                    ask_chief(&budget, cx);
                } else {
                    warn(&budget, &format!("A budget is spent, and the work goes on: {budget}."), cx);
                }
                cx.record_for(&whose, Event::BudgetExceeded { budget });
            }
            _ => {
                warn(&budget, &format!("A budget is nearly spent: {budget}."), cx);
                cx.record_for(&whose, Event::BudgetWarning { budget });
            }
        }
        if is_newly_blind(old) {
            let tokens = pluralize(old.unpriced_tokens as usize, "token");
            let cure = "give their model a price with `crewbus price set`, or set a budget in tokens";
            cx.send_notice(
                &Name::chief(),
                &format!("The budget {} cannot see {tokens} with no price; {cure}.", old.id),
            );
            cx.record_for(&whose, Event::BudgetHasUnpricedTokens { id: old.id.clone() });
        }
    }

    /// Any change to a budget brings another review, which is the one that enforces it.
    pub(crate) fn review(&self, cx: Cx) {
        self.budgets.values().for_each(|budget| self.review_one(budget, cx));
        let changes = |event: &Event| !matches!(event, Event::BudgetHasUnpricedTokens { .. });
        if cx.recorded_events().any(changes) {
            return;
        }
        let stopping: BTreeMap<_, _> =
            self.budgets.values().filter(|one| one.stops_work()).map(|one| (one.payer(), one)).collect();
        self.stopped.iter().filter(|payer| !stopping.contains_key(payer)).for_each(|payer| enforce(payer, None, cx));
        for (payer, budget) in stopping.iter().filter(|(payer, _)| !self.stopped.contains(payer)) {
            enforce(payer, Some(budget.to_string()), cx);
        }
        let ends = self.budgets.values().filter_map(|budget| budget.ends_at).filter(|end| *end > cx.now.wall);
        ends.min().into_iter().for_each(|end| cx.effects().start_timer(Timer::Review, Deadline::At(end)));
    }
}
