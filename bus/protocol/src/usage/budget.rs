//! Budgets, which limit what an agent, a task or the whole crew may use in a period.

use std::{fmt, time::Duration};

use crate::{Name, TaskId, Timestamp, format_duration, pluralize};

page!(Budgets.budgets: Budget);

string_enum! {
    /// What a budget limits: tokens, US dollars or running time.
    Unit {
        Tokens = "tokens",
        Usd = "usd",
        Milliseconds = "ms",
    }
}

string_enum! {
    /// The calendar day or month in UTC, or `total` for a budget that never starts again.
    Period {
        Day = "day",
        Month = "month",
        Total = "total",
    }
}

string_enum! {
    /// How much of a budget has been used.
    BudgetState {
        Ok = "ok",
        Warning = "warning",
        Exceeded = "exceeded",
    }
}

requests! {
    /// Sets a budget for an agent, for a task or, with neither, for the whole crew. What has already been used in the
    /// period counts towards it.
    #[schemars(rename = "Limit")]
    pub struct SetBudget {
        pub agent_id: Option<Name>,
        pub task_id: Option<TaskId>,
        pub unit: Unit,
        pub period: Period,
        #[schemars(range(min = 0, max = 1e15))]
        pub limit: f64,
        /// When the budget is exceeded, only warn, and let the work continue.
        #[serde(default)]
        pub warn_only: bool,
    }

    /// Extends, waives or removes a budget.
    #[schemars(rename = "Amend")]
    pub struct AmendBudget {
        #[schemars(length(max = 200))]
        pub id: String,
        pub change: Amendment,
        /// The budget's `extra`, as the caller has seen it. If it has been extended since, the request is refused.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub extra: Option<f64>,
    }

    /// A change to a budget.
    #[derive(Copy)]
    #[serde(rename_all = "snake_case")]
    pub enum Amendment {
        /// Allows the limit once more, on top of what has been spent, for this period only.
        Extend,
        /// Stops no work for the rest of this period.
        Waive,
        Remove,
    }

    /// Lists the budgets.
    #[derive(Default)]
    pub struct ListBudgets {
        pub cursor: Option<String>,
    }
}

data! {
    /// A budget, and its use in the current period.
    pub struct Budget {
        /// Such as `agent/ana/usd/month`. A budget from an agent's definition is `agent/ana/definition`.
        pub id: String,
        pub agent_id: Option<Name>,
        pub task_id: Option<TaskId>,
        pub unit: Unit,
        pub period: Period,
        pub limit: f64,
        pub warn_only: bool,
        /// When the current period ends. This and the following fields are about that period only.
        pub ends_at: Option<Timestamp>,
        pub spent: f64,
        /// What the Chief has allowed on top of the limit.
        pub extra: f64,
        /// Whether the Chief has let work continue beyond the limit.
        pub waived: bool,
        /// The tokens that a budget in money cannot count, because they have no price.
        pub unpriced_tokens: u64,
        pub state: BudgetState,
        /// Whether the Chief has been told about those tokens.
        #[serde(rename = "is_known_blind")]
        pub has_reported_unpriced: bool,
    }

    /// The agent or the task that a budget limits.
    #[derive(Eq, PartialOrd, Ord)]
    #[serde(rename_all = "snake_case")]
    pub enum Payer {
        /// An agent, or `crew` for everyone.
        Agent(Name),
        Task(TaskId),
    }

    /// One page of budgets.
    pub struct Budgets {
        pub budgets: Vec<Budget>,
        pub cursor: Option<String>,
    }
}

impl Unit {
    /// An amount of this unit for a person to read, such as `$1.50`.
    pub fn format_amount(self, amount: f64) -> String {
        match self {
            Self::Tokens => pluralize(amount as usize, "token"),
            Self::Usd if amount > 0.0 && amount < 0.1 => format!("${amount:.4}"),
            Self::Usd => format!("${amount:.2}"),
            Self::Milliseconds => format_duration(Duration::from_millis(amount as u64)),
        }
    }
}

impl Budget {
    pub fn payer(&self) -> Payer {
        match (&self.task_id, &self.agent_id) {
            (Some(task_id), _) => Payer::Task(task_id.clone()),
            (None, Some(agent)) => Payer::Agent(agent.clone()),
            (None, None) => Payer::Agent(Name::crew()),
        }
    }

    /// The limit, with any extension.
    pub fn allowed(&self) -> f64 {
        self.limit + self.extra
    }

    pub fn stops_work(&self) -> bool {
        self.state == BudgetState::Exceeded && !self.warn_only && !self.waived
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let payer = match (&self.agent_id, &self.task_id) {
            (Some(agent), _) => agent.as_str(),
            (None, Some(task_id)) => task_id.as_str(),
            (None, None) => "the crew",
        };
        let spent = self.unit.format_amount(self.spent);
        let allowed = self.unit.format_amount(self.allowed());
        let period = match self.period {
            Period::Day => " today",
            Period::Month => " this month",
            Period::Total => "",
        };
        write!(f, "{payer} has used {spent} of {allowed}{period}")
    }
}
