//! `crewbus cost`: shows what the crew has used. Its children are the commands that supply the figures: `usage`, and
//! `price`.

mod price;
mod tables;
mod usage;

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    TaskId, pluralize,
    usage::{Cost, CostOfTasks, Dimension, TaskCosts, Unit},
};
use serde_json::json;

pub use self::{
    price::{PriceCommand, price},
    usage::{UsageArgs, UsageCommand, usage},
};
use super::stats::{DayRange, StatsArgs, print_csv, rows_of};
use crate::session::{Intent, Session};

#[derive(clap::Args)]
#[command(after_help = "By default it shows this month, by agent, and what each worker's accepted tasks have cost. \
                        --by takes day, agent, kind, model and task.\n\n\
                        For a spreadsheet of the last week:\n  \
                        crewbus cost --since 7d --by day,model --csv")]
pub struct Args {
    /// Show only this task, by default over all time
    #[arg(long, value_name = "ID")]
    task: Option<TaskId>,
    /// Show what each worker and model has spent on accepted and on rejected attempts
    #[arg(long, conflicts_with_all = ["by", "per_task"])]
    per_worker: bool,
    /// Show the same for each task
    #[arg(long, conflicts_with = "by")]
    per_task: bool,
    #[command(flatten)]
    stats: StatsArgs,
}

pub async fn run(Args { task, per_worker, per_task, stats }: Args, session: &Session) -> Result<()> {
    let days = stats.days_or(if task.is_some() { DayRange::ALL_TIME } else { DayRange::this_month() });
    let of_tasks = CostOfTasks {
        from: days.from,
        to: days.to,
        agent_id: stats.agent.clone(),
        task_id: task.clone(),
        cursor: None,
    };
    let client = session.connect(Intent::Read).await?;

    if per_worker || per_task {
        let costs = if per_task { all_task_costs(&client, of_tasks).await? } else { client.call(&of_tasks).await? };
        let rows = rows_of(&if per_task { json!(costs.tasks) } else { json!(costs.workers) });
        if stats.is_csv() {
            return print_csv(&rows);
        }
        let total = describe_cost(costs.total.cost_usd, costs.total.estimated_usd, costs.total.unpriced_tokens);
        let footer = format!("{days}, on tasks: {total}.\n{}", tables::describe_outcomes(&costs.total));
        return session.show(&costs, |_| format!("{}\n{footer}", tables::outcomes(rows.clone(), per_task)));
    }

    let by = stats.dimensions_or(&[Dimension::Agent]);
    let request = Cost { from: days.from, to: days.to, agent_id: stats.agent.clone(), task_id: task, by };
    let costs = client.call(&request).await?;
    let rows = rows_of(&json!(costs.rows));
    if stats.is_csv() {
        return print_csv(&tables::in_csv_order(rows));
    }

    let total = describe_cost(costs.total.cost_usd, costs.total.estimated_usd, costs.total.unpriced_tokens);
    let mut text = format!("{}\n{days}: {total}.", tables::usage(rows));
    if !session.json && !stats.has_grouping() {
        text += &describe_workers(&client.call(&of_tasks).await?);
    }
    session.show(&costs, |_| text.clone())
}

async fn all_task_costs(client: &Client, request: CostOfTasks) -> Result<TaskCosts> {
    let mut costs = client.call(&request).await?;
    while let Some(cursor) = costs.cursor.take() {
        let page = client.call(&CostOfTasks { cursor: Some(cursor), ..request.clone() }).await?;
        costs.tasks.extend(page.tasks);
        costs.cursor = page.cursor;
    }
    Ok(costs)
}

/// It is empty until some attempt has had a verdict.
fn describe_workers(costs: &TaskCosts) -> String {
    if costs.total.accepted + costs.total.rejected == 0 {
        return String::new();
    }
    let table = tables::outcomes(rows_of(&json!(costs.workers)), false);
    format!("\n\n{table}\n{} `crewbus cost --per-task` lists the tasks.", tables::describe_outcomes(&costs.total))
}

fn describe_cost(cost_usd: Option<f64>, estimated_usd: f64, unpriced_tokens: u64) -> String {
    let known_cost = cost_usd.map(|cost| {
        let amount = Unit::Usd.format_amount(cost);
        let estimate = "an estimate of what the API would charge for usage that a subscription covers";
        if estimated_usd == 0.0 {
            amount
        } else if estimated_usd < cost {
            format!("{amount}, of which {} is {estimate}", Unit::Usd.format_amount(estimated_usd))
        } else {
            format!("{amount}, which is {estimate}")
        }
    });
    if unpriced_tokens == 0 {
        return known_cost.unwrap_or("no cost was reported".to_owned());
    }
    let tokens = pluralize(unpriced_tokens as usize, "token");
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
