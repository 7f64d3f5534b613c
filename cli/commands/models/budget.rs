//! `crewbus budget`.

use std::time::Duration;

use anyhow::Result;
use crewbus_local::time::parse_duration;
use crewbus_protocol::{
    Name, TaskId, delegation, pluralize,
    usage::{AmendBudget, Amendment, Budget, BudgetState, Budgets, ListBudgets, Period, SetBudget, Unit},
};

use crate::{
    commands::models::cost::dollars,
    output::table,
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Limit an agent, a task or the whole crew. It warns at 80%, and then stops the work and asks you
    #[command(
        after_help = "Examples:\n  crewbus budget set --usd 200\n  crewbus budget set --agent ana --tokens 2m --per day\n  \
                            crewbus budget set --task t-7 --time 30m"
    )]
    Set(SetArgs),
    /// Show the budgets, and what is spent of each
    List,
    /// Allow as much again, for this period alone
    Extend { id: String },
    /// Let the work go on for the rest of this period
    Waive { id: String },
    /// Take a budget away
    Remove { id: String },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("amount").required(true))]
pub struct SetArgs {
    /// The agent that it is on
    #[arg(long, value_name = "NAME", conflicts_with = "task")]
    agent: Option<Name>,
    /// The task that it is on
    #[arg(long, value_name = "ID")]
    task: Option<TaskId>,
    /// In tokens, such as 500k or 2m
    #[arg(long, group = "amount", value_name = "N", value_parser = tokens)]
    tokens: Option<f64>,
    /// In US dollars
    #[arg(long, group = "amount", value_parser = dollars)]
    usd: Option<f64>,
    /// In time spent on tasks
    #[arg(long, group = "amount", value_name = "DURATION", value_parser = parse_duration)]
    time: Option<Duration>,
    /// day, month or total; by default a month, and for a task the total
    #[arg(long, value_name = "PERIOD")]
    per: Option<Period>,
    /// Warn, and let the work go on
    #[arg(long)]
    warn_only: bool,
}

fn tokens(text: &str) -> Result<f64, String> {
    let text = text.trim().to_lowercase().replace('_', "");
    let scaled = [("k", 1e3), ("m", 1e6), ("", 1.0)]
        .into_iter()
        .find_map(|(end, scale)| Some(text.strip_suffix(end)?.parse::<f64>().ok()? * scale));
    scaled
        .filter(|count| count.is_finite() && *count >= 0.0)
        .map(f64::round)
        .ok_or_else(|| "write a number with no comma, such as 50000, 500k or 2m".to_owned())
}

fn describe(Budgets { budgets, .. }: &Budgets) -> String {
    if budgets.is_empty() {
        return "No budgets. `crewbus budget set` adds one.".to_owned();
    }
    let row = |budget: &Budget| {
        let state = match budget.state {
            _ if budget.stops_work() => "spent; its work is stopped".to_owned(),
            BudgetState::Exceeded => "spent; its work goes on".to_owned(),
            _ if budget.unpriced_tokens > 0 => {
                format!("cannot see {} with no price", pluralize(budget.unpriced_tokens as usize, "token"))
            }
            state => state.to_string(),
        };
        let renews = budget.ends_at.map_or("never".to_owned(), |end| end.date_naive().to_string());
        [
            budget.id.clone(),
            budget.unit.format_amount(budget.spent),
            budget.unit.format_amount(budget.allowed()),
            renews,
            state,
        ]
    };
    table(["ID", "SPENT", "OF", "RENEWS", "STATE"], budgets.iter().map(row))
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let client = session.connect(if matches!(command, Command::List) { Intent::Read } else { Intent::Change }).await?;
    let reply = match command {
        Command::List => {
            client.list_all(|cursor| ListBudgets { cursor }).await.map(|budgets| Budgets { budgets, cursor: None })
        }
        Command::Extend { id } => client.call(&AmendBudget { id, change: Amendment::Extend }).await,
        Command::Waive { id } => client.call(&AmendBudget { id, change: Amendment::Waive }).await,
        Command::Remove { id } => {
            return session
                .show(&client.call(&AmendBudget { id, change: Amendment::Remove }).await?, |_| "Removed.".to_owned());
        }
        Command::Set(SetArgs { agent, task, tokens, usd, time, per, warn_only }) => {
            if let Some(id) = task.clone() {
                client.call(&delegation::Show { id }).await?;
            }
            let amounts = [
                (Unit::Tokens, tokens),
                (Unit::Usd, usd),
                (Unit::Milliseconds, time.map(|time| time.as_millis() as f64)),
            ];
            let (unit, limit) =
                amounts.into_iter().find_map(|(unit, amount)| Some((unit, amount?))).expect("one is required");
            let period = per.unwrap_or(if task.is_some() { Period::Total } else { Period::Month });
            client.call(&SetBudget { agent_id: agent, task_id: task, unit, period, limit, warn_only }).await
        }
    };
    session.show(&reply?, describe)
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn a_count_reads_the_same_with_any_suffix(thousands in 0..10_000_000_u32) {
            let count = f64::from(thousands) * 1e3;
            for text in [format!("{count}"), format!(" {thousands}K"), format!("{thousands}_000"), format!("{}m", count / 1e6)] {
                prop_assert_eq!(tokens(&text), Ok(count));
            }
        }
    }
}
