//! The rows in which totals are stored, and what they amount to when they are read.

use std::ops::AddAssign;

use crewbus_protocol::{
    Fence, Label, Name, TaskId,
    usage::{Charge, Dimension, TokenCounts, Totals, Unpriced},
};
use crewbus_replica::Series;
use serde::{Deserialize, Serialize};

use crate::prices::OwnerPrices;

/// Describes `Usage::day_totals`.
pub const DAY_SERIES: Series =
    Series { name: "days", dimensions: &[Dimension::Agent, Dimension::Kind, Dimension::Model] };
/// Describes `Usage::task_totals`.
pub const TASK_SERIES: Series =
    Series { name: "tasks", dimensions: &[Dimension::Agent, Dimension::Kind, Dimension::Model, Dimension::Task] };

// A row's labels may be followed by these tags, which keep rows apart and are no dimension of a query.
const FENCE_TAG: &str = "fence ";
const UNPRICED_TAG: &str = "unpriced ";
const SUBSCRIPTION_TAG: &str = "subscription";

/// Refunds are added up separately, since the charge that one takes back may be in a row that has been archived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub charged: Totals,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refunded: Option<Totals>,
}

impl Row {
    pub fn charge(totals: Totals) -> Self {
        Self { charged: totals, refunded: None }
    }

    pub fn refund(totals: Totals) -> Self {
        Self { charged: Totals::default(), refunded: Some(totals) }
    }

    pub fn net(&self) -> Totals {
        self.charged.combine(self.refunded.unwrap_or_default(), u64::saturating_sub)
    }

    /// Whether all that was charged here has been taken back.
    pub fn is_canceled(&self) -> bool {
        self.refunded.is_some() && self.net() == Totals::default()
    }

    /// Gives a cost to the tokens that had none, if the owner has since set a price for their model.
    pub fn with_later_price(&self, labels: &RowLabels, prices: &OwnerPrices) -> Self {
        let price = |totals| with_later_price(totals, labels.model, labels.unpriced, prices);
        Self { charged: price(self.charged), refunded: self.refunded.map(price) }
    }
}

impl AddAssign<&Self> for Row {
    fn add_assign(&mut self, other: &Self) {
        self.charged += &other.charged;
        if let Some(refunded) = &other.refunded {
            *self.refunded.get_or_insert_default() += refunded;
        }
    }
}

/// A row's labels and tags. A label that was not reported is empty.
pub struct RowLabels<'a> {
    pub agent: &'a str,
    pub kind: &'a str,
    pub model: &'a str,
    pub task: &'a str,
    pub fence: Option<Fence>,
    pub unpriced: Option<Unpriced>,
}

impl<'a> RowLabels<'a> {
    pub fn of_charge(agent: &'a Name, charge: &'a Charge) -> Self {
        Self {
            agent: agent.as_str(),
            kind: charge.labels.kind.as_ref().map_or("", Label::as_str),
            model: charge.labels.model.as_ref().map_or("", Label::as_str),
            task: charge.labels.task_id.as_ref().map_or("", TaskId::as_str),
            fence: charge.labels.fence,
            unpriced: charge.unpriced,
        }
    }

    pub fn read(series: &Series, stored: &[&'a str]) -> Self {
        let (labels, tags) = stored.split_at(series.dimensions.len());
        let number = |tag: &str| tags.iter().find_map(|text| text.strip_prefix(tag)?.parse().ok());
        let subscription = tags.contains(&SUBSCRIPTION_TAG);
        Self {
            agent: labels[0],
            kind: labels[1],
            model: labels[2],
            task: labels.get(3).copied().unwrap_or_default(),
            fence: number(FENCE_TAG).map(Fence),
            unpriced: number(UNPRICED_TAG).map(|prices_version| Unpriced { prices_version, subscription }),
        }
    }

    /// The bus claims a task itself in order to revert a change. Earlier releases charged it for that instant.
    pub fn is_time_of_service(&self, row: &Row) -> bool {
        let has_only_time = row.charged == Totals { running_ms: row.charged.running_ms, ..Totals::default() };
        has_only_time && self.agent.parse::<Name>().is_ok_and(|name| name.is_service())
    }

    pub fn to_stored(&self, series: &Series) -> Vec<String> {
        let mut stored = vec![self.agent.to_owned(), self.kind.to_owned(), self.model.to_owned()];
        if series.dimensions.contains(&Dimension::Task) {
            stored.push(self.task.to_owned());
            stored.extend(self.fence.map(|fence| format!("{FENCE_TAG}{fence}")));
        }
        if let Some(Unpriced { prices_version, subscription }) = self.unpriced {
            stored.push(format!("{UNPRICED_TAG}{prices_version}"));
            stored.extend(subscription.then(|| SUBSCRIPTION_TAG.to_owned()));
        }
        stored
    }
}

/// Without `unpriced`, tokens that have no cost are from an earlier release. It knew no kinds and no versions, and kept
/// such tokens in one row with priced ones.
pub fn with_later_price(totals: Totals, model: &str, unpriced: Option<Unpriced>, prices: &OwnerPrices) -> Totals {
    if totals.unpriced_tokens() == 0 {
        return totals;
    }
    let version = unpriced.map_or(0, |unpriced| unpriced.prices_version);
    let Some(price) = prices.first_price_from(version, model) else { return totals };

    let priced_in = totals.tokens.tokens_in.saturating_sub(totals.priced_in);
    let priced_out = totals.tokens.tokens_out.saturating_sub(totals.priced_out);
    let tokens = if unpriced.is_some() { totals.tokens } else { TokenCounts::in_and_out(priced_in, priced_out) };
    let micro_usd = price.micro_usd(tokens).round() as u64;
    let estimated_micro_usd = if unpriced.is_some_and(|unpriced| unpriced.subscription) { micro_usd } else { 0 };

    let cost = Totals { micro_usd, priced_in, priced_out, estimated_micro_usd, ..Totals::default() };
    totals.combine(cost, u64::saturating_add)
}
