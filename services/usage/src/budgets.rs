//! Setting budgets, and what each has used of its period.

use chrono::{Datelike, Days, Months, NaiveDate, NaiveTime};
use crewbus_protocol::{
    Code, Name, Refusal,
    definition::BudgetInterval,
    liveness::Liveness,
    usage::{
        AmendBudget, Amendment, Budget, BudgetState, Budgets, Cost, Event, MICROS_PER_USD, Payer, Period, Price,
        PriceTable, SetBudget, Totals, Unit,
    },
};
use crewbus_replica::{Reply, paginate};

use crate::{Cx, Decided, Usage};

const MAX_BUDGETS: usize = 2_000;
const WARN_AT: f64 = 0.8;
const OF_DEFINITION: &str = "definition";

pub(crate) fn prefix(payer: &Payer) -> String {
    match payer {
        Payer::Agent(name) if name.is_crew() => "crew/".to_owned(),
        Payer::Agent(name) => format!("agent/{name}/"),
        Payer::Task(id) => format!("task/{id}/"),
    }
}

pub(crate) fn is_from_definition(budget: &Budget) -> bool {
    budget.id.ends_with(OF_DEFINITION)
}

/// The first day of the period that this day is in, and the first of the next.
fn bounds(period: Period, day: NaiveDate) -> Option<(NaiveDate, NaiveDate)> {
    match period {
        Period::Day => Some((day, day + Days::new(1))),
        Period::Month => day.with_day(1).map(|first| (first, first + Months::new(1))),
        Period::Total => None,
    }
}

pub(crate) fn covers(budget: &Budget, day: NaiveDate) -> bool {
    bounds(budget.period, day).map(|(_, next)| next) == budget.ends_at.map(|end| end.date_naive())
}

/// A charge may bring the cost of tokens that were counted earlier. That takes the place of their estimate.
pub(crate) fn spend(budget: &mut Budget, totals: &Totals, price: Option<Price>) {
    let unpriced = [(totals.tokens_in, totals.priced_in), (totals.tokens_out, totals.priced_out)]
        .map(|(all, priced)| all as f64 - priced as f64);
    let estimate = price.map_or(0.0, |price| unpriced[0] * price.input + unpriced[1] * price.output);
    budget.spent = match budget.unit {
        Unit::Tokens => budget.spent + totals.tokens() as f64,
        Unit::Usd => {
            (budget.spent * MICROS_PER_USD + totals.micro_usd as f64 + estimate).round().max(0.0) / MICROS_PER_USD
        }
        Unit::Milliseconds => budget.spent + totals.running_ms as f64,
    };
    if budget.unit == Unit::Usd && price.is_none() {
        budget.unpriced_tokens = (budget.unpriced_tokens as f64 + unpriced[0] + unpriced[1]) as u64;
    }
}

pub(crate) fn due_state(budget: &Budget) -> BudgetState {
    match budget.spent {
        spent if spent >= budget.allowed() => BudgetState::Exceeded,
        spent if spent >= WARN_AT * budget.allowed() => BudgetState::Warning,
        _ => BudgetState::Ok,
    }
}

pub(crate) fn is_newly_blind(budget: &Budget) -> bool {
    budget.unpriced_tokens > 0 && !budget.has_reported_unpriced
}

/// What an extension adds. A budget of nothing gets something, or extending it would change nothing.
pub(crate) fn extension(budget: &Budget) -> f64 {
    match budget.unit {
        _ if budget.limit > 0.0 => budget.limit,
        Unit::Tokens => 100_000.0,
        Unit::Usd => 1.0,
        Unit::Milliseconds => 600_000.0,
    }
}

/// The review that changes a state comes a moment after the decision, so replies work it out.
fn shown(budget: &Budget) -> Budget {
    Budget { state: due_state(budget), ..budget.clone() }
}

/// The budget as the decision leaves it.
fn reply(id: String) -> Decided {
    Reply::from_state(move |usage: &Usage, _| {
        Ok(Budgets { budgets: Vec::from_iter(usage.budgets.get(&id).map(shown)), cursor: None })
    })
    .into()
}

fn draft(SetBudget { agent_id, task_id, unit, period, limit, warn_only }: SetBudget, name: &str) -> Budget {
    let (id, ends_at, spent, extra, waived, unpriced_tokens, is_known_blind) = Default::default();
    let state = BudgetState::Ok;
    let budget = Budget {
        id,
        agent_id,
        task_id,
        unit,
        period,
        limit,
        warn_only,
        ends_at,
        spent,
        extra,
        waived,
        unpriced_tokens,
        state,
        has_reported_unpriced: is_known_blind,
    };
    Budget { id: prefix(&budget.payer()) + name, ..budget }
}

impl Usage {
    pub(crate) fn list_budgets(&self, cursor: Option<&String>) -> Decided {
        let crewbus_replica::Page { items: budgets, cursor } =
            paginate(self.budgets.iter().filter(|(id, _)| Some(*id) > cursor).map(|(id, budget)| (id, shown(budget))));
        Reply::success(&Budgets { budgets, cursor }).into()
    }

    pub(crate) fn has_budget(&self, payer: &Payer) -> bool {
        let prefix = prefix(payer);
        self.budgets.range(prefix.clone()..).next().is_some_and(|(id, _)| id.starts_with(&prefix))
    }

    /// Counts a budget's period afresh, and records it. What the Chief has allowed or been told lasts for that period.
    pub(crate) fn restate(&self, mut new: Budget, prices: &PriceTable, cx: Cx) -> Result<(), Refusal> {
        let (bounds, old) = (bounds(new.period, cx.now.wall.date_naive()), self.budgets.get(&new.id));
        let ends_at = bounds.map(|(_, next)| next.and_time(NaiveTime::MIN).and_utc());
        if new.ends_at != ends_at {
            (new.extra, new.waived, new.has_reported_unpriced, new.state) = (0.0, false, false, BudgetState::Ok);
        }
        (new.ends_at, new.spent, new.unpriced_tokens) = (ends_at, 0.0, 0);
        let (agent_id, task_id) = (new.agent_id.clone(), new.task_id.clone());
        let cost = Cost { from: bounds.map(|(first, _)| first), agent_id, task_id, ..Cost::default() };
        self.sum(&cost, prices, &cx)?.iter().for_each(|(_, totals)| spend(&mut new, totals, None));
        new.state = new.state.min(due_state(&new));
        if old.is_some_and(Budget::stops_work) && !new.stops_work() {
            cx.clear_alarm(&new.id);
        }
        if old != Some(&new) {
            cx.record(Event::BudgetSet { budget: new });
        }
        Ok(())
    }

    /// Keeps what is known of the period, unless the terms are new.
    fn set(&self, new: Budget, prices: &PriceTable, cx: Cx) -> Result<(), Refusal> {
        let terms = |budget: &Budget| (budget.limit, budget.period, budget.warn_only);
        let same = self.budgets.get(&new.id).filter(|old| terms(old) == terms(&new));
        self.restate(same.cloned().unwrap_or(new), prices, cx)
    }

    pub(crate) fn limit(&self, limit: &SetBudget, cx: Cx) -> Decided {
        if limit.agent_id.is_some() && limit.task_id.is_some() {
            return Err(Refusal::invalid("task_id", "a budget is on an agent or on a task, and not on both"));
        }
        limit.agent_id.iter().try_for_each(|name| cx.crew.require_known(name))?;
        let budget = draft(limit.clone(), &format!("{}/{}", limit.unit, limit.period));
        let id = budget.id.clone();
        if self.budgets.len() >= MAX_BUDGETS && !self.budgets.contains_key(&id) {
            return Err(Code::TooLarge.because(format!("a workspace has at most {MAX_BUDGETS} budgets; remove some")));
        }
        self.set(budget, &self.prices, cx)?;
        reply(id)
    }

    fn remove(&self, budget: &Budget, cx: Cx) {
        cx.clear_alarm(&budget.id);
        cx.record(Event::BudgetRemoved { id: budget.id.clone() });
    }

    pub(crate) fn amend(&self, AmendBudget { id, change }: &AmendBudget, cx: Cx) -> Decided {
        let missing = || Code::NotFound.because(format!("there is no budget {id:?}; see `crewbus budget list`"));
        let old = self.budgets.get(id).ok_or_else(missing)?;
        match change {
            Amendment::Remove if is_from_definition(old) => {
                return Err(
                    Code::Forbidden.because("its agent's definition sets this one; take it out there, and apply that")
                );
            }
            Amendment::Remove => self.remove(old, cx),
            Amendment::Waive => self.restate(Budget { waived: true, ..old.clone() }, &self.prices, cx)?,
            Amendment::Extend => {
                let extra = old.allowed().max(old.spent) + extension(old) - old.limit;
                self.restate(Budget { extra, ..old.clone() }, &self.prices, cx)?;
            }
        }
        reply(id.clone())
    }

    /// A currency with no rate in the table counts as dollars.
    pub(crate) fn follow_definition(&self, name: &Name, prices: &PriceTable, cx: Cx) -> Result<(), Refusal> {
        let allowance = cx.crew.rights(name).budget.as_ref().filter(|_| cx.crew.liveness(name) != Liveness::Retired);
        let Some(allowance) = allowance else {
            let id = prefix(&Payer::Agent(name.clone())) + OF_DEFINITION;
            self.budgets.get(&id).into_iter().for_each(|old| self.remove(old, cx));
            return Ok(());
        };
        let rate =
            allowance.currency.parse().ok().and_then(|currency| prices.currencies.get(&currency)).unwrap_or(&1.0);
        let limit = SetBudget {
            agent_id: Some(name.clone()),
            task_id: None,
            unit: Unit::Usd,
            period: if allowance.interval_unit == BudgetInterval::Month { Period::Month } else { Period::Total },
            limit: allowance.cap_cents as f64 / 100.0 * rate,
            warn_only: allowance.allow_overage,
        };
        self.set(draft(limit, OF_DEFINITION), prices, cx)
    }
}
