//! The `usage` service, which adds up tokens, money and running time, and enforces budgets on them.

mod budget;
mod latency;
mod tokens;
mod totals;

use std::collections::BTreeMap;

use chrono::NaiveDate;

pub use self::{budget::*, latency::*, tokens::*, totals::*};
use crate::{
    Label, Name, TaskId, limits,
    verb::{ANYONE, CHIEF_ONLY, MEMBERS},
};

/// The samples in one `record` request.
pub const MAX_SAMPLES: usize = 1_000;

verbs! {
    service: Usage, schemas: "usage";
    "record" RecordUsage -> Recorded, Deduplicated, MEMBERS, max_bytes: limits::MAX_PART_BYTES;
    "cost" Cost -> Costs, Immediate, ANYONE;
    "price" SetPrices -> PriceTable, Deduplicated, CHIEF_ONLY;
    "prices" ShowPrices -> PriceTable, Immediate, ANYONE;
    "limit" SetBudget -> Budgets, Deduplicated, CHIEF_ONLY;
    "amend" AmendBudget -> Budgets, Deduplicated, CHIEF_ONLY;
    "budgets" ListBudgets -> Budgets, Immediate, ANYONE;
}

string_enum! {
    /// The source through which the bus learned of some usage. All sources but `bus` can report the same model call.
    Channel {
        // The agent sent `cmd.usage.record`.
        Reported = "reported",
        // A worker reported the total of a command that it ran.
        Worker = "wrapper",
        // The metrics in ASP heartbeats.
        Asp = "asp",
        // This and the next two are OpenTelemetry signals.
        Traces = "traces",
        Logs = "logs",
        Metrics = "metrics",
        // The bus made the call itself.
        Bus = "bus",
    }
}

requests! {
    /// Charges usage to the caller.
    #[schemars(rename = "Record")]
    pub struct RecordUsage {
        #[schemars(length(min = 1, max = MAX_SAMPLES))]
        pub samples: Vec<Sample>,
        /// Whether the samples are the total of a command whose calls may also have been reported one by one.
        #[serde(default)]
        pub from_wrapper: bool,
    }

    /// Some usage, and what it was for.
    #[derive(Default)]
    pub struct Sample {
        pub usage: TokenUsage,
        /// The kind of decision that it was for.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub kind: Option<Label>,
        /// If absent, the model in the agent's definition.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub model: Option<Label>,
        /// If absent, the task that the agent is working on.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub task_id: Option<TaskId>,
        /// The day to charge it to. Only the Chief may enter past usage.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub day: Option<NaiveDate>,
        /// Whether a subscription pays for it. Its cost is then an estimate of what the vendor's API would charge.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub subscription: bool,
    }

    /// Adds up usage and its cost. Days are in UTC, and the range includes both ends.
    #[derive(Default)]
    pub struct Cost {
        pub from: Option<NaiveDate>,
        pub to: Option<NaiveDate>,
        pub agent_id: Option<Name>,
        pub task_id: Option<TaskId>,
        /// What to group the rows by: any of `day`, `agent`, `kind`, `model` and `task`.
        #[serde(default)]
        #[schemars(length(max = 5))]
        pub by: Vec<Dimension>,
    }

    /// Changes the table of prices. A value of `null` removes an entry.
    #[derive(Default)]
    #[serde(default)]
    pub struct SetPrices {
        /// The price of each model. A name that ends in `*` covers every model with that prefix, unless a longer name
        /// matches.
        pub models: BTreeMap<Label, Option<Price>>,
        /// The value of each currency in US dollars, for the budgets in manifests.
        pub currencies: BTreeMap<Label, Option<f64>>,
    }

    /// A model's price, in US dollars for a million tokens.
    #[derive(Copy)]
    pub struct Price {
        #[schemars(range(min = 0, max = 1_000_000))]
        pub input: f64,
        #[schemars(range(min = 0, max = 1_000_000))]
        pub output: f64,
    }

    /// Shows the table of prices.
    pub struct ShowPrices {}
}

data! {
    /// How many samples were recorded.
    pub struct Recorded {
        pub recorded: usize,
    }

    /// The usage and cost of one group.
    pub struct Spending {
        #[serde(flatten)]
        pub group: Group,
        pub tokens_in: u64,
        pub tokens_out: u64,
        /// Absent if no token has a price. If there are `unpriced_tokens`, this is only part of the cost.
        pub cost_usd: Option<f64>,
        pub unpriced_tokens: u64,
        /// The time spent on attempts at tasks.
        pub running_ms: u64,
    }

    /// One row for each group, and their total.
    pub struct Costs {
        pub rows: Vec<Spending>,
        pub total: Spending,
    }

    /// The price of each model, and the value of each currency in US dollars.
    #[derive(Default)]
    pub struct PriceTable {
        pub models: BTreeMap<Label, Price>,
        pub currencies: BTreeMap<Label, f64>,
    }

    /// Usage that no other channel had reported yet, and that is therefore added to the totals.
    pub struct Charge {
        pub day: NaiveDate,
        pub kind: Option<Label>,
        pub model: Option<Label>,
        pub task_id: Option<TaskId>,
        pub totals: Totals,
    }

    /// An event of the `usage` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// A channel has reported usage. `reached` is the total that it has reported during the agent's run.
        UsageCounted { agent: Name, channel: Channel, reached: Totals, charges: Vec<Charge> },
        /// An ASP id has reported new running totals.
        MeterRead { meter: String, used: TokenUsage },
        /// The comparison of the agent's channels starts again. Either the agent has a new run, or it has no run and
        /// has been quiet for a while.
        ChannelsReset { agent: Name },
        /// Usage was reported for an agent that is disabled.
        UsageWhileDisabled { agent: Name },
        /// An attempt's running time has been charged up to now. With no `agent`, the attempt has stopped.
        ClockSet { task_id: TaskId, agent: Option<Name> },
        PricesSet { prices: PriceTable },
        BudgetSet { budget: Budget },
        BudgetRemoved { id: String },
        BudgetWarning { budget: Budget },
        BudgetExceeded { budget: Budget },
        /// A budget has stopped an agent's or a task's work or, with no `reason`, no longer does.
        BudgetEnforced { on: Payer, reason: Option<String> },
        /// For the first time, a budget in money has met tokens that have no price.
        #[serde(rename = "budget_blind")]
        BudgetHasUnpricedTokens { id: String },
    }
}
