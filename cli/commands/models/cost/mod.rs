//! `crewbus cost`: shows what the crew has used. Its children are the commands that supply the figures: `usage`, and
//! `price`.

mod price;
mod usage;

use anyhow::Result;
use crewbus_protocol::{
    TaskId, pluralize,
    usage::{Cost, Dimension, Spending, Unit},
};
use serde_json::json;

pub use self::{
    price::{PriceCommand, price},
    usage::{UsageArgs, UsageCommand, usage},
};
use super::stats::{DayRange, StatsArgs};
use crate::session::{Intent, Session};

#[derive(clap::Args)]
#[command(after_help = "By default it shows this month, by agent. --by takes day, agent, kind, model and task.\n\n\
                        For a spreadsheet of the last week:\n  \
                        crewbus cost --since 7d --by day,model --csv")]
pub struct Args {
    /// Show only this task, by default over all time
    #[arg(long, value_name = "ID")]
    task: Option<TaskId>,
    #[command(flatten)]
    stats: StatsArgs,
}

pub async fn run(Args { task, stats }: Args, session: &Session) -> Result<()> {
    let days = stats.days_or(if task.is_some() { DayRange::ALL_TIME } else { DayRange::this_month() });
    let by = stats.dimensions_or(&[Dimension::Agent]);
    let request = Cost { from: days.from, to: days.to, agent_id: stats.agent.clone(), task_id: task, by };

    let costs = session.connect(Intent::Read).await?.call(&request).await?;
    stats.show(&json!(costs), &format!("{days}: {}.", describe_total(&costs.total)), session)
}

fn describe_total(total: &Spending) -> String {
    let known_cost = total.cost_usd.map(|cost| Unit::Usd.format_amount(cost));
    if total.unpriced_tokens == 0 {
        return known_cost.unwrap_or("no cost was reported".to_owned());
    }
    let tokens = pluralize(total.unpriced_tokens as usize, "token");
    let unpriced = format!("{tokens} with no price; see `crewbus price set`");
    match known_cost {
        Some(known_cost) => format!("{known_cost}, and {unpriced}"),
        None => format!("the cost is unknown, for {unpriced}"),
    }
}

/// Reads an amount of US dollars, with or without a `$`.
pub fn parse_usd(text: &str) -> Result<f64, String> {
    match text.trim().trim_start_matches('$').parse::<f64>() {
        Ok(amount) if amount.is_finite() && amount >= 0.0 => Ok(amount),
        _ => Err("write an amount with a point and no comma, such as 12.50".to_owned()),
    }
}
