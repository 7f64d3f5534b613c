//! `crewbus budget`: limits the tokens, money or time that an agent, a task or the whole crew may use.

use std::time::Duration;

use anyhow::Result;
use crewbus_local::time::parse_duration;
use crewbus_nats::Client;
use crewbus_protocol::{
    Name, TaskId, delegation, pluralize,
    usage::{AmendBudget, Amendment, Budget, BudgetState, Budgets, ListBudgets, Period, SetBudget, Unit},
};

use super::cost::parse_usd;
use crate::{
    output::table,
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Limit an agent, a task or the whole crew. At 80% you are warned; at the limit the work stops and you are asked
    #[command(after_help = "Examples:\n  \
                            crewbus budget set --usd 200\n  \
                            crewbus budget set --agent ana --tokens 2m --per day\n  \
                            crewbus budget set --task t-7 --time 30m")]
    Set(SetArgs),
    /// List the budgets, and how much of each is spent
    List,
    /// Allow a budget's amount once more, for this period only
    Extend {
        /// The budget's id, as `crewbus budget list` shows it
        id: String,
    },
    /// Lift a budget's limit for the rest of this period
    Waive {
        /// The budget's id, as `crewbus budget list` shows it
        id: String,
    },
    /// Remove a budget
    Remove {
        /// The budget's id, as `crewbus budget list` shows it
        id: String,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("amount").required(true))]
pub struct SetArgs {
    /// Limit this agent, instead of the whole crew
    #[arg(long, value_name = "NAME", conflicts_with = "task")]
    agent: Option<Name>,
    /// Limit this task, instead of the whole crew
    #[arg(long, value_name = "ID")]
    task: Option<TaskId>,
    /// A limit in tokens, such as 500k or 2m
    #[arg(long, group = "amount", value_name = "N", value_parser = parse_token_count)]
    tokens: Option<f64>,
    /// A limit in US dollars
    #[arg(long, group = "amount", value_parser = parse_usd)]
    usd: Option<f64>,
    /// A limit on the time spent on tasks
    #[arg(long, group = "amount", value_name = "DURATION", value_parser = parse_duration)]
    time: Option<Duration>,
    /// The period that the limit is for: day, month or total [default: month, or total for a task]
    #[arg(long, value_name = "PERIOD")]
    per: Option<Period>,
    /// Only warn at the limit, and let the work go on
    #[arg(long)]
    warn_only: bool,
}

/// Reads a number that may end in `k` for thousands or `m` for millions.
pub fn parse_token_count(text: &str) -> Result<f64, String> {
    let text = text.trim().to_lowercase().replace('_', "");
    let count = if let Some(thousands) = text.strip_suffix('k') {
        thousands.parse().map(|thousands: f64| thousands * 1e3)
    } else if let Some(millions) = text.strip_suffix('m') {
        millions.parse().map(|millions: f64| millions * 1e6)
    } else {
        text.parse()
    };
    match count {
        Ok(count) if count.is_finite() && count >= 0.0 => Ok(count.round()),
        _ => Err("write a number with no comma, such as 50000, 500k or 2m".to_owned()),
    }
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let intent = if matches!(command, Command::List) { Intent::Read } else { Intent::Change };
    let client = session.connect(intent).await?;

    let budgets = match command {
        Command::Set(args) => set(args, &client).await?,
        Command::List => Budgets { budgets: client.list_all(|cursor| ListBudgets { cursor }).await?, cursor: None },
        Command::Extend { id } => client.call(&AmendBudget { id, change: Amendment::Extend, extra: None }).await?,
        Command::Waive { id } => client.call(&AmendBudget { id, change: Amendment::Waive, extra: None }).await?,
        Command::Remove { id } => {
            let reply = client.call(&AmendBudget { id, change: Amendment::Remove, extra: None }).await?;
            return session.show(&reply, |_| "Removed.".to_owned());
        }
    };
    session.show(&budgets, describe_budgets)
}

async fn set(args: SetArgs, client: &Client) -> Result<Budgets> {
    // Refuse an unknown task here, since the service that keeps the budgets does not know the tasks.
    if let Some(id) = &args.task {
        client.call(&delegation::Show { id: id.clone() }).await?;
    }

    let (unit, limit) = match (args.tokens, args.usd, args.time) {
        (Some(tokens), _, _) => (Unit::Tokens, tokens),
        (_, Some(usd), _) => (Unit::Usd, usd),
        (_, _, Some(time)) => (Unit::Milliseconds, time.as_millis() as f64),
        (None, None, None) => unreachable!("the parser requires one amount"),
    };
    let default_period = if args.task.is_some() { Period::Total } else { Period::Month };
    let request = SetBudget {
        agent_id: args.agent,
        task_id: args.task,
        unit,
        period: args.per.unwrap_or(default_period),
        limit,
        warn_only: args.warn_only,
    };
    Ok(client.call(&request).await?)
}

fn describe_budgets(Budgets { budgets, .. }: &Budgets) -> String {
    if budgets.is_empty() {
        return "No budgets. `crewbus budget set` adds one.".to_owned();
    }
    let rows = budgets.iter().map(|budget| {
        [
            budget.id.clone(),
            budget.unit.format_amount(budget.spent),
            budget.unit.format_amount(budget.allowed()),
            budget.ends_at.map_or("never".to_owned(), |end| end.date_naive().to_string()),
            describe_state(budget),
        ]
    });
    table(["ID", "SPENT", "OF", "RENEWS", "STATE"], rows)
}

fn describe_state(budget: &Budget) -> String {
    if budget.stops_work() {
        "spent; its work is stopped".to_owned()
    } else if budget.state == BudgetState::Exceeded {
        "spent; its work goes on".to_owned()
    } else if budget.unpriced_tokens > 0 {
        format!("does not count {} with no price", pluralize(budget.unpriced_tokens as usize, "token"))
    } else {
        budget.state.to_string()
    }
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
            let spellings =
                [format!("{count}"), format!(" {thousands}K"), format!("{thousands}_000"), format!("{}m", count / 1e6)];
            for text in spellings {
                prop_assert_eq!(parse_token_count(&text), Ok(count));
            }
        }
    }
}
