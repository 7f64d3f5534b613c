//! Tokens, money and running time, and the budgets on them.

use std::{collections::BTreeMap, ops::AddAssign};

use chrono::NaiveDate;

use crate::{
    Label, Name, TaskId, Timestamp, limits,
    verb::{ANYONE, CHIEF, MEMBERS},
    words,
};

pub const SAMPLES: usize = 1_000;
pub const MAX_TOKENS: u64 = 1_000_000_000_000;
pub const MAX_USD: f64 = 1e9;
pub const MICROS: f64 = 1e6;

verbs! { Usage:
    "record" Record -> Recorded, Once, MEMBERS, max_bytes: limits::PART_BYTES;
    "cost" Cost -> Costs, AtOnce, ANYONE;
    "price" SetPrices -> PriceTable, Once, CHIEF;
    "prices" ShowPrices -> PriceTable, AtOnce, ANYONE;
    "limit" Limit -> Budgets, Once, CHIEF;
    "amend" Amend -> Budgets, Once, CHIEF;
    "budgets" ListBudgets -> Budgets, AtOnce, ANYONE;
}

page!(Budgets.budgets: Budget);

words! {
    /// What figures can be grouped by. Each query knows some of these.
    Dimension {
        Day = "day",
        Agent = "agent",
        Kind = "kind",
        Model = "model",
        Task = "task",
        Prompt = "prompt",
        Tool = "tool",
        Version = "version",
        Runtime = "runtime",
    }
}

words! {
    /// How the bus heard of some usage. All but `bus` may tell of the same calls.
    Channel {
        Reported = "reported",
        Wrapper = "wrapper",
        Asp = "asp",
        Traces = "traces",
        Logs = "logs",
        Metrics = "metrics",
        Bus = "bus",
    }
}

words! {
    Unit {
        Tokens = "tokens",
        Usd = "usd",
        Milliseconds = "ms",
    }
}

words! {
    /// The calendar's, in UTC.
    Period {
        Day = "day",
        Month = "month",
        Total = "total",
    }
}

requests! {
    /// Charges usage to the caller.
    pub struct Record {
        #[schemars(length(min = 1, max = SAMPLES))]
        pub samples: Vec<Sample>,
        /// They sum up a command whose calls may also have been reported one by one.
        #[serde(default)]
        pub from_wrapper: bool,
    }

    #[derive(Default)]
    pub struct Sample {
        pub usage: Used,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub kind: Option<Label>,
        /// That of the agent's definition, if absent.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub model: Option<Label>,
        /// The task that the agent is working on, if absent.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub task_id: Option<TaskId>,
        /// For the Chief, who may enter past usage.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub day: Option<NaiveDate>,
    }

    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct Used {
        #[schemars(range(max = MAX_TOKENS))]
        pub tokens_in: u64,
        #[schemars(range(max = MAX_TOKENS))]
        pub tokens_out: u64,
        /// Without it, the table of prices serves.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 0, max = MAX_USD))]
        pub cost_usd: Option<f64>,
    }

    /// Sums up usage. Days are in UTC, and both ends count.
    #[derive(Default)]
    pub struct Cost {
        pub from: Option<NaiveDate>,
        pub to: Option<NaiveDate>,
        pub agent_id: Option<Name>,
        pub task_id: Option<TaskId>,
        /// Any of day, agent, kind, model and task.
        #[serde(default)]
        #[schemars(length(max = 5))]
        pub by: Vec<Dimension>,
    }

    /// Changes the table of prices. `null` takes an entry out.
    #[derive(Default)]
    #[serde(default)]
    pub struct SetPrices {
        /// A name that ends in `*` serves every model that begins so, unless a longer one does.
        pub models: BTreeMap<Label, Option<Price>>,
        /// US dollars for one of each, for budgets in a manifest.
        pub currencies: BTreeMap<Label, Option<f64>>,
    }

    /// US dollars for a million tokens.
    #[derive(Copy)]
    pub struct Price {
        #[schemars(range(min = 0, max = 1_000_000))]
        pub input: f64,
        #[schemars(range(min = 0, max = 1_000_000))]
        pub output: f64,
    }

    /// Shows the table of prices.
    pub struct ShowPrices {}

    /// Sets a budget on an agent, a task or, with neither, the whole crew. What the period has used so far counts.
    pub struct Limit {
        pub agent_id: Option<Name>,
        pub task_id: Option<TaskId>,
        pub unit: Unit,
        pub period: Period,
        #[schemars(range(min = 0, max = 1e15))]
        pub limit: f64,
        /// Warn, and let the work go on.
        #[serde(default)]
        pub warn_only: bool,
    }

    /// Changes or removes a budget.
    pub struct Amend {
        #[schemars(length(max = 200))]
        pub id: String,
        pub change: Amendment,
    }

    #[derive(Copy)]
    #[serde(rename_all = "snake_case")]
    pub enum Amendment {
        /// Allows as much again as its limit, beyond what has been spent, for this period alone.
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
    pub struct Recorded {
        pub recorded: usize,
    }

    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct Totals {
        pub tokens_in: u64,
        pub tokens_out: u64,
        /// As it was reported. The table of prices is applied when totals are read.
        pub micro_usd: u64,
        /// The tokens that `micro_usd` pays for.
        pub priced_in: u64,
        pub priced_out: u64,
        pub running_ms: u64,
    }

    /// How many latencies fell in each band. Each band is a fifth wider than the one before.
    #[derive(Default)]
    pub struct Latencies(Vec<(u8, u64)>);

    /// What a row is of. It has the fields that were grouped by, and one that is empty was not reported.
    #[derive(Default)]
    pub struct Group {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub day: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub agent_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub kind: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub model: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub task_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub prompt_version: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub tool_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub version: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub runtime: Option<String>,
    }

    pub struct Spending {
        #[serde(flatten)]
        pub group: Group,
        pub tokens_in: u64,
        pub tokens_out: u64,
        /// Absent if no token has a price. With `unpriced_tokens` it is only a part of the cost.
        pub cost_usd: Option<f64>,
        pub unpriced_tokens: u64,
        pub running_ms: u64,
    }

    pub struct Costs {
        pub rows: Vec<Spending>,
        pub total: Spending,
    }

    #[derive(Default)]
    pub struct PriceTable {
        pub models: BTreeMap<Label, Price>,
        pub currencies: BTreeMap<Label, f64>,
    }

    pub struct Budget {
        /// Such as `agent/ana/usd/month`. One from a definition is `agent/ana/definition`.
        pub id: String,
        pub agent_id: Option<Name>,
        pub task_id: Option<TaskId>,
        pub unit: Unit,
        pub period: Period,
        pub limit: f64,
        pub warn_only: bool,
        /// The rest is of this period alone.
        pub ends_at: Option<Timestamp>,
        pub spent: f64,
        /// What the Chief has allowed beyond the limit.
        pub extra: f64,
        pub waived: bool,
        /// Tokens that a budget in money cannot see.
        pub unpriced_tokens: u64,
        pub state: BudgetState,
        /// The Chief has been told of those tokens.
        pub is_known_blind: bool,
    }

    /// Whom a budget is on.
    #[derive(Eq, PartialOrd, Ord)]
    #[serde(rename_all = "snake_case")]
    pub enum Payer {
        /// It may be `crew`.
        Agent(Name),
        Task(TaskId),
    }

    pub struct Budgets {
        pub budgets: Vec<Budget>,
        pub cursor: Option<String>,
    }

    /// Usage that no other channel has told of.
    pub struct Charge {
        pub day: NaiveDate,
        pub kind: Option<Label>,
        pub model: Option<Label>,
        pub task_id: Option<TaskId>,
        pub totals: Totals,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// `reached` is all that the channel has told of in the agent's run.
        UsageCounted { agent: Name, channel: Channel, reached: Totals, charges: Vec<Charge> },
        /// An ASP id's running totals, as last reported.
        MeterRead { meter: String, used: Used },
        /// The agent has a new run, or has none and was quiet for a while, so its channels are compared afresh.
        ChannelsReset { agent: Name },
        UsageWhileDisabled { agent: Name },
        /// An attempt's running time has been charged up to now. With no `agent` it has stopped.
        ClockSet { task_id: TaskId, agent: Option<Name> },
        PricesSet { prices: PriceTable },
        BudgetSet { budget: Budget },
        BudgetRemoved { id: String },
        BudgetWarning { budget: Budget },
        BudgetExceeded { budget: Budget },
        /// With no `reason`, the work goes on.
        BudgetEnforced { on: Payer, reason: Option<String> },
        /// A budget in money has met its first tokens with no price.
        BudgetBlind { id: String },
    }
}

words! {
    BudgetState {
        Ok = "ok",
        Warning = "warning",
        Exceeded = "exceeded",
    }
}

const BAND: f64 = 1.2;

impl Latencies {
    pub fn of(ms: Option<u64>) -> Self {
        Self(Vec::from_iter(ms.map(|ms| (((ms + 1) as f64).log(BAND).round() as u8, 1))))
    }

    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let mut left = (self.0.iter().map(|(_, count)| count).sum::<u64>() * percent).div_ceil(100);
        let (band, _) = self.0.iter().find(|(_, count)| {
            left = left.saturating_sub(*count);
            left == 0
        })?;
        Some(BAND.powi((*band).into()).round() as u64 - 1)
    }
}

impl AddAssign<&Self> for Latencies {
    fn add_assign(&mut self, other: &Self) {
        for &(band, count) in &other.0 {
            match self.0.binary_search_by_key(&band, |(band, _)| *band) {
                Ok(at) => self.0[at].1 += count,
                Err(at) => self.0.insert(at, (band, count)),
            }
        }
    }
}

impl Used {
    pub fn is_nothing(&self) -> bool {
        *self == Self::default()
    }
}

impl Totals {
    pub fn combine(self, other: Self, each: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            tokens_in: each(self.tokens_in, other.tokens_in),
            tokens_out: each(self.tokens_out, other.tokens_out),
            micro_usd: each(self.micro_usd, other.micro_usd),
            priced_in: each(self.priced_in, other.priced_in),
            priced_out: each(self.priced_out, other.priced_out),
            running_ms: each(self.running_ms, other.running_ms),
        }
    }

    pub fn tokens(&self) -> u64 {
        self.tokens_in.saturating_add(self.tokens_out)
    }

    pub fn unpriced(&self) -> u64 {
        self.tokens().saturating_sub(self.priced_in.saturating_add(self.priced_out))
    }
}

impl AddAssign<&Self> for Totals {
    fn add_assign(&mut self, other: &Self) {
        *self = self.combine(*other, u64::saturating_add);
    }
}

impl Group {
    pub fn field(&mut self, dimension: Dimension) -> &mut Option<String> {
        match dimension {
            Dimension::Day => &mut self.day,
            Dimension::Agent => &mut self.agent_id,
            Dimension::Kind => &mut self.kind,
            Dimension::Model => &mut self.model,
            Dimension::Task => &mut self.task_id,
            Dimension::Prompt => &mut self.prompt_version,
            Dimension::Tool => &mut self.tool_id,
            Dimension::Version => &mut self.version,
            Dimension::Runtime => &mut self.runtime,
        }
    }
}

impl Unit {
    pub fn spoken(self, amount: f64) -> String {
        match self {
            Self::Tokens => crate::count(amount as usize, "token"),
            Self::Usd if amount > 0.0 && amount < 0.1 => format!("${amount:.4}"),
            Self::Usd => format!("${amount:.2}"),
            Self::Milliseconds => crate::spoken(std::time::Duration::from_millis(amount as u64)),
        }
    }
}

impl Budget {
    pub fn payer(&self) -> Payer {
        self.task_id.clone().map_or_else(|| Payer::Agent(self.agent_id.clone().unwrap_or_else(Name::crew)), Payer::Task)
    }

    pub fn allowed(&self) -> f64 {
        self.limit + self.extra
    }

    pub fn stops_work(&self) -> bool {
        self.state == BudgetState::Exceeded && !self.warn_only && !self.waived
    }
}

impl std::fmt::Display for Budget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let whose = self.agent_id.as_ref().map(Name::as_str).or(self.task_id.as_ref().map(TaskId::as_str));
        let [spent, allowed] = [self.spent, self.allowed()].map(|amount| self.unit.spoken(amount));
        let period = match self.period {
            Period::Day => " today",
            Period::Month => " this month",
            Period::Total => "",
        };
        write!(f, "{} has used {spent} of {allowed}{period}", whose.unwrap_or("the crew"))
    }
}
