//! One budget: its id, its period, and what it has spent.

use chrono::{Datelike, Days, Months, NaiveDate};
use crewbus_protocol::{
    Label,
    usage::{Budget, BudgetState, Charge, MICROS_PER_USD, Payer, Period, Price, SetBudget, Totals, Unit},
};

use crate::{prices::OwnerPrices, rows::with_later_price};

/// Ends the id of a budget that an agent's definition sets.
pub const DEFINITION_ID_SUFFIX: &str = "definition";

/// A budget warns when it has spent this share of what it allows.
const WARNING_SHARE: f64 = 0.8;

/// The days of one period of a budget.
#[derive(Clone, Copy)]
pub struct PeriodDays {
    pub first: NaiveDate,
    /// The first day of the next period.
    pub end: NaiveDate,
}

/// The period that includes `day`. `None` for a budget that never starts again.
pub fn period_days(period: Period, day: NaiveDate) -> Option<PeriodDays> {
    match period {
        Period::Day => Some(PeriodDays { first: day, end: day + Days::new(1) }),
        Period::Month => {
            let first = day.with_day(1)?;
            Some(PeriodDays { first, end: first + Months::new(1) })
        }
        Period::Total => None,
    }
}

/// Whether the day is in the budget's current period.
pub fn covers_day(budget: &Budget, day: NaiveDate) -> bool {
    let end_of_days_period = period_days(budget.period, day).map(|days| days.end);
    end_of_days_period == budget.ends_at.map(|end| end.date_naive())
}

/// How the ids of a payer's budgets begin.
pub fn id_prefix(payer: &Payer) -> String {
    match payer {
        Payer::Agent(name) if name.is_crew() => "crew/".to_owned(),
        Payer::Agent(name) => format!("agent/{name}/"),
        Payer::Task(task_id) => format!("task/{task_id}/"),
    }
}

pub fn is_from_definition(budget: &Budget) -> bool {
    budget.id.ends_with(DEFINITION_ID_SUFFIX)
}

/// A budget that has counted nothing yet. Its id is its payer's prefix, followed by `id_suffix`.
pub fn new_budget(terms: SetBudget, id_suffix: &str) -> Budget {
    let SetBudget { agent_id, task_id, unit, period, limit, warn_only } = terms;
    let mut budget = Budget {
        id: String::new(),
        agent_id,
        task_id,
        unit,
        period,
        limit,
        warn_only,
        ends_at: None,
        spent: 0.0,
        extra: 0.0,
        waived: false,
        unpriced_tokens: 0,
        state: BudgetState::Ok,
        has_reported_unpriced: false,
    };
    budget.id = id_prefix(&budget.payer()) + id_suffix;
    budget
}

#[derive(Clone, Copy)]
pub enum Direction {
    Charge,
    Refund,
}

/// Adds a charge to what the budget has spent, or takes it back.
pub fn add_charge(budget: &mut Budget, charge: &Charge, direction: Direction, prices: &OwnerPrices) {
    let model = charge.labels.model.as_ref().map_or("", Label::as_str);
    if charge.unpriced.is_some() {
        let totals = with_later_price(charge.totals, model, charge.unpriced, prices);
        add_amount(budget, &totals, direction, None);
    } else {
        add_amount(budget, &charge.totals, direction, prices.current(model).map(|(_name, price)| price));
    }
}

/// Adds totals that have been given every price that there is for them.
pub fn add_spending(budget: &mut Budget, totals: &Totals) {
    add_amount(budget, totals, Direction::Charge, None);
}

/// `price` is for the charges of earlier releases, which held only reported costs.
fn add_amount(budget: &mut Budget, totals: &Totals, direction: Direction, price: Option<Price>) {
    let sign = match direction {
        Direction::Charge => 1.0,
        Direction::Refund => -1.0,
    };
    match budget.unit {
        Unit::Tokens => budget.spent = (budget.spent + sign * totals.tokens.total() as f64).max(0.0),
        Unit::Milliseconds => budget.spent += sign * totals.running_ms as f64,
        Unit::Usd => add_cost(budget, totals, sign, price),
    }
}

fn add_cost(budget: &mut Budget, totals: &Totals, sign: f64, price: Option<Price>) {
    // These are negative if an earlier release's charge brings the cost of tokens that it had counted already. The
    // estimate is then negative too, and takes back what was estimated for those tokens.
    let unpriced_in = totals.tokens.tokens_in as f64 - totals.priced_in as f64;
    let unpriced_out = totals.tokens.tokens_out as f64 - totals.priced_out as f64;

    let estimated_micro_usd = price.map_or(0.0, |price| unpriced_in * price.input + unpriced_out * price.output);
    let spent_micro_usd = budget.spent * MICROS_PER_USD + sign * (totals.micro_usd as f64 + estimated_micro_usd);
    budget.spent = spent_micro_usd.round().max(0.0) / MICROS_PER_USD;

    if price.is_none() {
        budget.unpriced_tokens = (budget.unpriced_tokens as f64 + sign * (unpriced_in + unpriced_out)) as u64;
    }
}

/// The state that the budget should have, given what it has spent. Its stored state follows at the next review.
pub fn state_for_spending(budget: &Budget) -> BudgetState {
    if budget.spent >= budget.allowed() {
        BudgetState::Exceeded
    } else if budget.spent >= WARNING_SHARE * budget.allowed() {
        BudgetState::Warning
    } else {
        BudgetState::Ok
    }
}

/// A copy of the budget, in the state that it will have after the next review.
pub fn with_current_state(budget: &Budget) -> Budget {
    Budget { state: state_for_spending(budget), ..budget.clone() }
}

/// Whether it has met tokens with no price, and the Chief has not been told yet.
pub fn has_unreported_unpriced_tokens(budget: &Budget) -> bool {
    budget.unpriced_tokens > 0 && !budget.has_reported_unpriced
}

/// What an extension adds, which is the limit once more. A limit of zero gets a fixed amount, or extending it would
/// change nothing.
pub fn extension_amount(budget: &Budget) -> f64 {
    if budget.limit > 0.0 {
        return budget.limit;
    }
    match budget.unit {
        Unit::Tokens => 100_000.0,
        Unit::Usd => 1.0,
        Unit::Milliseconds => 600_000.0,
    }
}
