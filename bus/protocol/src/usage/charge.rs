//! Usage as the ledger records it: what each channel has reported, and what was charged for it.

use chrono::NaiveDate;

use super::{Price, TokenCounts, Totals};
use crate::{Fence, Label, TaskId};

data! {
    /// When some usage happened, and what it was for.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct UsageLabels {
        pub day: NaiveDate,
        pub kind: Option<Label>,
        pub model: Option<Label>,
        pub task_id: Option<TaskId>,
        /// The attempt at that task.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub fence: Option<Fence>,
    }

    /// Usage that one channel has reported, with the price that it had then.
    pub struct UsageReport {
        pub labels: UsageLabels,
        /// Whether the channel named the model. If not, it is the one in the agent's definition.
        pub names_model: bool,
        pub subscription: bool,
        pub tokens: TokenCounts,
        pub pricing: Pricing,
    }

    /// How the cost of some tokens is found.
    #[derive(Copy)]
    #[serde(rename_all = "snake_case")]
    pub enum Pricing {
        /// They have no price in this version of the owner's prices, nor in the built-in table.
        Unknown { prices_version: u64 },
        BuiltIn(Price),
        /// The channel has said what they cost.
        Reported { micro_usd: u64 },
        Owner(Price),
    }

    /// An amount that is added to the totals, or taken from them.
    pub struct Charge {
        #[serde(flatten)]
        pub labels: UsageLabels,
        pub totals: Totals,
        /// Present if none of its tokens had a price.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub unpriced: Option<Unpriced>,
    }

    /// What is needed to give tokens a cost later, once the owner has set a price for their model.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub struct Unpriced {
        /// The version of the owner's prices when they were used.
        pub prices_version: u64,
        pub subscription: bool,
    }
}
