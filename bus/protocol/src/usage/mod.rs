//! The `usage` service, which adds up tokens, money and running time, and enforces budgets on them.

mod budget;
mod charge;
mod latency;
mod prices;
mod task_costs;
mod tokens;
mod totals;

use chrono::NaiveDate;

pub use self::{budget::*, charge::*, latency::*, prices::*, task_costs::*, tokens::*, totals::*};
use crate::{
    Fence, Label, Name, TaskId,
    common::outcome::AttemptOutcome,
    limits,
    verb::{ANYONE, CHIEF_ONLY, MEMBERS},
};

/// The samples in one `record` request.
pub const MAX_SAMPLES: usize = 1_000;

verbs! {
    service: Usage, schemas: "usage";
    "record" RecordUsage -> Recorded, Deduplicated, MEMBERS, max_bytes: limits::MAX_PART_BYTES;
    "cost" Cost -> Costs, Immediate, ANYONE;
    "tasks" CostOfTasks -> TaskCosts, Immediate, ANYONE;
    "price" SetPrices -> Prices, Deduplicated, CHIEF_ONLY;
    "prices" ShowPrices -> Prices, Immediate, ANYONE;
    "limit" SetBudget -> Budgets, Deduplicated, CHIEF_ONLY;
    "amend" AmendBudget -> Budgets, Deduplicated, CHIEF_ONLY;
    "budgets" ListBudgets -> Budgets, Immediate, ANYONE;
}

string_enum! {
    /// The source through which the bus learned of some usage. All sources but `bus` can report the same model call.
    Channel {
        // The agent sent `cmd.usage.record`.
        Reported = "reported",
        // A worker reported the calls of a command that it ran.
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
        /// Whether the samples are from a worker, about a command whose calls may also be reported in other ways.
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
        /// The attempt at that task. If absent, the agent's latest.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub fence: Option<Fence>,
        /// The day to charge it to. Only the Chief may enter past usage.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub day: Option<NaiveDate>,
        /// Whether a subscription pays for it. Its cost is then an estimate of what the vendor's API would charge.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub subscription: bool,
        /// Whether the model ran on the owner's own server. Only the owner's prices apply to it, never the built-in
        /// ones.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub local: bool,
        /// The part of `tokens_cache_write` that is kept for an hour, which costs more.
        #[serde(default, skip_serializing_if = "is_zero")]
        #[schemars(range(max = MAX_TOKENS))]
        pub tokens_cache_write_1h: u64,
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
}

data! {
    /// How many samples were recorded.
    pub struct Recorded {
        pub recorded: usize,
        /// Present if a budget of the agent, of its task or of the crew now stops the work. It describes that budget.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub over_budget: Option<String>,
    }

    /// The usage and cost of one group.
    pub struct Spending {
        #[serde(flatten)]
        pub group: Group,
        #[serde(flatten, serialize_with = "TokenCounts::serialize_with_zeros")]
        pub tokens: TokenCounts,
        /// Absent if no token has a price. If there are `unpriced_tokens`, this is only part of the cost.
        pub cost_usd: Option<f64>,
        pub unpriced_tokens: u64,
        /// The time spent on attempts at tasks.
        pub running_ms: u64,
        /// The part of the cost that a subscription pays for. It is an estimate of what the vendor's API would charge.
        #[serde(default)]
        pub estimated_usd: f64,
    }

    /// One row for each group, and their total.
    pub struct Costs {
        pub rows: Vec<Spending>,
        pub total: Spending,
    }

    /// An event of the `usage` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// A channel has reported usage. `charges` are added to the totals. `refunds` take back earlier charges, for
        /// calls that are now known better.
        UsageCounted {
            agent: Name,
            channel: Channel,
            /// Only records of earlier releases have it: the channel's total for the agent's run.
            #[serde(skip_serializing_if = "Option::is_none")]
            reached: Option<Totals>,
            /// What the channel reported, if other channels may report the same calls.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            reports: Vec<UsageReport>,
            charges: Vec<Charge>,
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            refunds: Vec<Charge>,
        },
        /// An ASP id has reported new running totals.
        MeterRead { meter: String, used: TokenUsage },
        /// The comparison of the agent's channels starts again. Either the agent has a new run, or it has no run and
        /// has been quiet for a while.
        ChannelsReset { agent: Name },
        /// Usage was reported for an agent that is disabled.
        UsageWhileDisabled { agent: Name },
        /// An attempt's running time has been charged up to now. With no `agent`, the attempt has stopped.
        ClockSet {
            task_id: TaskId,
            agent: Option<Name>,
            #[serde(skip_serializing_if = "Option::is_none")]
            fence: Option<Fence>,
        },
        /// An attempt has ended, or its accepted change has since been sent back or undone.
        AttemptOutcomeSet { fence: Fence, outcome: AttemptOutcome },
        /// The owner has changed the prices. `version` rises with each change, and is 0 in records of earlier releases.
        PricesSet {
            prices: PriceTable,
            #[serde(default, skip_serializing_if = "is_zero")]
            version: u64,
        },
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

fn is_zero(count: &u64) -> bool {
    *count == 0
}
