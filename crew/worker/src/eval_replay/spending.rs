//! Follows what a replay has used, and says when its budget is spent.

use std::{collections::BTreeMap, time::Duration};

use chrono::{NaiveDate, Utc};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name, Refusal,
    usage::{self, Cost, MICROS_PER_USD, TokenCounts, Unit},
};
use serde::Serialize;
use tokio::time::sleep;

use crate::session::call_with_retries;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The limits for all the workers of a replay together.
#[derive(Clone, Copy, Default)]
pub struct Budget {
    pub usd: Option<f64>,
    pub tokens: Option<f64>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Used {
    #[serde(flatten)]
    pub tokens: TokenCounts,
    /// It is `None` if no token has a price. If there are `unpriced_tokens`, it is only a part of the cost.
    pub cost_usd: Option<f64>,
    pub unpriced_tokens: u64,
    /// The part of the cost that a subscription pays for, and that is therefore an estimate.
    pub estimated_usd: f64,
}

impl Used {
    /// The cost, if that of every token is known.
    pub fn whole_cost_usd(&self) -> Option<f64> {
        self.cost_usd.filter(|_| self.unpriced_tokens == 0)
    }

    fn since(self, earlier: Self) -> Self {
        let more_usd = dollars_between(earlier.cost_usd.unwrap_or(0.0), self.cost_usd.unwrap_or(0.0));
        let estimated_usd = dollars_between(earlier.estimated_usd, self.estimated_usd);
        let tokens = self.tokens.since(earlier.tokens);
        let unpriced_tokens = self.unpriced_tokens.saturating_sub(earlier.unpriced_tokens);
        let has_priced_usage = more_usd > 0.0 || tokens.total() > unpriced_tokens;
        Self { tokens, cost_usd: has_priced_usage.then_some(more_usd), unpriced_tokens, estimated_usd }
    }
}

/// The bus counts in millionths of a dollar, so anything finer is an error of rounding.
fn dollars_between(earlier: f64, later: f64) -> f64 {
    ((later - earlier) * MICROS_PER_USD).round() / MICROS_PER_USD
}

#[derive(Clone)]
pub struct SpendingTracker {
    client: Client,
    budget: Budget,
    first_day: NaiveDate,
    /// What each agent of the replay had used on that day already, in earlier replays.
    used_before: BTreeMap<Name, Used>,
}

impl SpendingTracker {
    pub async fn from_now(client: &Client, agents: Vec<Name>, budget: Budget) -> Result<Self, Refusal> {
        let first_day = Utc::now().date_naive();
        let mut spending = Self { client: client.clone(), budget, first_day, used_before: BTreeMap::new() };
        for agent in agents {
            let used = spending.since_first_day(&agent).await?;
            spending.used_before.insert(agent, used);
        }
        Ok(spending)
    }

    /// What the agent has used in this replay.
    pub async fn of(&self, agent: &Name) -> Result<Used, Refusal> {
        Ok(self.since_first_day(agent).await?.since(self.used_before[agent]))
    }

    async fn since_first_day(&self, agent: &Name) -> Result<Used, Refusal> {
        let request = Cost { from: Some(self.first_day), agent_id: Some(agent.clone()), ..Cost::default() };
        let usage::Spending { tokens, cost_usd, unpriced_tokens, estimated_usd, .. } =
            call_with_retries(&self.client, &request).await?.total;
        Ok(Used { tokens, cost_usd, unpriced_tokens, estimated_usd })
    }

    pub async fn require_budget_left(&self) -> Result<(), Refusal> {
        let mut usd = 0.0;
        let mut tokens = 0.0;
        for agent in self.used_before.keys() {
            let used = self.of(agent).await?;
            if self.budget.usd.is_some() && used.unpriced_tokens > 0 {
                return Err(Code::BudgetExceeded.because(format!(
                    "the model of {agent} has no price, so a budget in dollars cannot be kept; give it one with `crewbus \
                     price set`, or use a budget in tokens"
                )));
            }
            usd += used.cost_usd.unwrap_or(0.0);
            tokens += used.tokens.total() as f64;
        }
        require_under(usd, self.budget.usd, Unit::Usd)?;
        require_under(tokens, self.budget.tokens, Unit::Tokens)
    }

    /// Returns once the budget is spent. With no budget, it never does.
    pub async fn wait_until_spent(self) -> Refusal {
        if self.budget.usd.is_none() && self.budget.tokens.is_none() {
            return std::future::pending().await;
        }
        loop {
            if let Err(refusal) = self.require_budget_left().await {
                return refusal;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn require_under(spent: f64, limit: Option<f64>, unit: Unit) -> Result<(), Refusal> {
    let Some(limit) = limit.filter(|limit| spent >= *limit) else { return Ok(()) };
    let message = format!("it has used {} of its budget of {}", unit.format_amount(spent), unit.format_amount(limit));
    Err(Code::BudgetExceeded.because(message))
}
