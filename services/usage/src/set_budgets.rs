//! Sets, amends and removes budgets, either at the Chief's request or to match an agent's definition.

use chrono::NaiveTime;
use crewbus_protocol::{
    Code, Name, Refusal, TaskId,
    definition::BudgetInterval,
    liveness::Liveness,
    usage::{AmendBudget, Amendment, Budget, BudgetState, Budgets, Cost, Event, Payer, Period, SetBudget, Unit},
};
use crewbus_replica::{Context, Outcome, Reply};

use crate::{
    budget::{
        DEFINITION_ID_SUFFIX, add_spending, extension_amount, id_prefix, is_from_definition, new_budget, period_days,
        state_for_spending, with_current_state,
    },
    prices::OwnerPrices,
    state::Usage,
};

const MAX_BUDGETS: usize = 2_000;

impl Usage {
    pub(crate) fn set_budget(&self, request: &SetBudget, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if request.agent_id.is_some() && request.task_id.is_some() {
            return Err(Refusal::invalid("task_id", "a budget is on an agent or on a task, and not on both"));
        }
        if let Some(name) = &request.agent_id {
            cx.crew.require_known(name)?;
        }

        let budget = new_budget(request.clone(), &format!("{}/{}", request.unit, request.period));
        let id = budget.id.clone();
        if self.budgets.len() >= MAX_BUDGETS && !self.budgets.contains_key(&id) {
            return Err(Code::TooLarge.because(format!("a workspace has at most {MAX_BUDGETS} budgets; remove some")));
        }

        self.replace_budget(budget, &self.prices, cx)?;
        budget_reply(id).into()
    }

    pub(crate) fn amend_budget(&self, request: &AmendBudget, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let id = &request.id;
        let Some(budget) = self.budgets.get(id) else {
            return Err(Code::NotFound.because(format!("there is no budget {id:?}; see `crewbus budget list`")));
        };

        if request.extra.is_some_and(|seen| seen != budget.extra) {
            return Err(Code::StaleFence.because(format!("the budget {id} has changed since you read it")));
        }

        match request.change {
            Amendment::Remove if is_from_definition(budget) => {
                let message = "this budget is set by its agent's definition; remove it there, and apply the definition";
                return Err(Code::Forbidden.because(message));
            }
            Amendment::Remove => remove_budget(budget, cx),
            Amendment::Waive => self.recount_budget(Budget { waived: true, ..budget.clone() }, &self.prices, cx)?,
            Amendment::Extend => {
                // The extension counts from what has been spent, if that is already beyond what was allowed.
                let new_allowance = budget.allowed().max(budget.spent) + extension_amount(budget);
                let extended = Budget { extra: new_allowance - budget.limit, ..budget.clone() };
                self.recount_budget(extended, &self.prices, cx)?;
            }
        }
        budget_reply(id.clone()).into()
    }

    /// Sets or removes the budget that an agent's definition gives it. A retired agent has none.
    pub(crate) fn sync_definition_budget(
        &self,
        name: &Name,
        prices: &OwnerPrices,
        cx: &mut Context<Self>,
    ) -> Result<(), Refusal> {
        let is_retired = cx.crew.liveness(name) == Liveness::Retired;
        let Some(defined) = cx.crew.rights(name).budget.as_ref().filter(|_| !is_retired) else {
            let id = id_prefix(&Payer::Agent(name.clone())) + DEFINITION_ID_SUFFIX;
            if let Some(budget) = self.budgets.get(&id) {
                remove_budget(budget, cx);
            }
            return Ok(());
        };

        let terms = SetBudget {
            agent_id: Some(name.clone()),
            task_id: None,
            unit: Unit::Usd,
            period: if defined.interval_unit == BudgetInterval::Month { Period::Month } else { Period::Total },
            limit: defined.cap_cents as f64 / 100.0 * usd_per_unit(&defined.currency, prices),
            warn_only: defined.allow_overage,
        };
        self.replace_budget(new_budget(terms, DEFINITION_ID_SUFFIX), prices, cx)
    }

    /// Sets a budget. If it exists with the same terms, it keeps its extension, its waiver and its state.
    fn replace_budget(&self, new: Budget, prices: &OwnerPrices, cx: &mut Context<Self>) -> Result<(), Refusal> {
        let budget = match self.budgets.get(&new.id) {
            Some(old) if old.limit == new.limit && old.period == new.period && old.warn_only == new.warn_only => {
                old.clone()
            }
            _ => new,
        };
        self.recount_budget(budget, prices, cx)
    }

    /// Counts what the budget has spent in the current period from the totals, and records it if it has changed.
    pub(crate) fn recount_budget(
        &self,
        mut budget: Budget,
        prices: &OwnerPrices,
        cx: &mut Context<Self>,
    ) -> Result<(), Refusal> {
        let days = period_days(budget.period, cx.now.wall.date_naive());
        let ends_at = days.map(|days| days.end.and_time(NaiveTime::MIN).and_utc());
        if budget.ends_at != ends_at {
            // What the Chief has allowed, or has been told, lasts for one period.
            budget.ends_at = ends_at;
            budget.extra = 0.0;
            budget.waived = false;
            budget.has_reported_unpriced = false;
            budget.state = BudgetState::Ok;
        }

        let query = Cost {
            from: days.map(|days| days.first),
            agent_id: budget.agent_id.clone(),
            task_id: budget.task_id.clone(),
            ..Cost::default()
        };
        budget.spent = 0.0;
        budget.unpriced_tokens = 0;
        for (_group, totals) in self.sum_usage(&query, prices, &cx.archive)? {
            add_spending(&mut budget, &totals);
        }
        // The state can only improve here. A review makes it worse, and then also warns or stops the work.
        budget.state = budget.state.min(state_for_spending(&budget));

        let stored = self.budgets.get(&budget.id);
        if stored.is_some_and(Budget::stops_work) && !budget.stops_work() {
            cx.clear_alarm(&budget.id);
        }
        if stored != Some(&budget) {
            cx.record(Event::BudgetSet { budget });
        }
        Ok(())
    }

    pub(crate) fn remove_budgets_of_task(&self, task_id: TaskId, cx: &mut Context<Self>) {
        for budget in self.budgets_of(&Payer::Task(task_id)) {
            remove_budget(budget, cx);
        }
    }
}

fn remove_budget(budget: &Budget, cx: &mut Context<Usage>) {
    cx.clear_alarm(&budget.id);
    cx.record(Event::BudgetRemoved { id: budget.id.clone() });
}

/// A currency's exchange rate. One that is not in the table counts as dollars.
fn usd_per_unit(currency: &str, prices: &OwnerPrices) -> f64 {
    let Ok(label) = currency.parse() else { return 1.0 };
    prices.table.currencies.get(&label).copied().unwrap_or(1.0)
}

/// Replies with the budget as the current decision leaves it. The list is empty if the budget was removed.
fn budget_reply(id: String) -> Reply<Usage> {
    Reply::from_state(move |usage: &Usage, _| {
        let budget = usage.budgets.get(&id).map(with_current_state);
        Ok(Budgets { budgets: Vec::from_iter(budget), cursor: None })
    })
}
