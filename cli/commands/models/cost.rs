//! `crewbus cost`, `usage` and `price`.

use anyhow::Result;
use crewbus_protocol::{
    Label, TaskId, pluralize,
    usage::{Cost, Dimension, Price, PriceTable, RecordUsage, Sample, SetPrices, ShowPrices, TokenUsage, Unit},
};

use crate::{
    commands::models::report::{self, Options, this_month},
    output::table,
    session::{Intent, Session},
};

#[derive(clap::Args)]
#[command(
    after_help = "It shows this month by agent. Rows can be by day, agent, kind, model and task.\n\nExamples:\n  \
                        crewbus cost --month last\n  crewbus cost --since 7d --by day,model --csv"
)]
pub struct Args {
    /// Only this task's, by default over all time
    #[arg(long, value_name = "ID")]
    task: Option<TaskId>,
    #[command(flatten)]
    report: Options,
}

#[derive(clap::Args)]
pub struct UsedArgs {
    /// The model; by default that of your definition
    #[arg(long)]
    pub model: Option<Label>,
    /// Tokens sent, cached ones included
    #[arg(long, value_name = "N", default_value_t = 0)]
    tokens_in: u64,
    /// Tokens received
    #[arg(long, value_name = "N", default_value_t = 0)]
    tokens_out: u64,
    /// What it cost; without it, the table of prices serves
    #[arg(long = "usd", value_name = "USD", value_parser = dollars)]
    cost_usd: Option<f64>,
    /// The task that it was for
    #[arg(long, value_name = "ID", env = "CREWBUS_TASK_ID")]
    pub task: Option<TaskId>,
}

#[derive(clap::Subcommand)]
pub enum UsageCommand {
    /// Report tokens or money that you have used
    Record {
        /// What it was for, such as triage
        #[arg(long)]
        kind: Option<Label>,
        #[command(flatten)]
        used: UsedArgs,
    },
}

#[derive(clap::Subcommand)]
pub enum PriceCommand {
    /// Show the table
    List,
    /// Give a model's price, in US dollars for a million tokens
    Set {
        /// Its name, or the start of several and then *
        model: Label,
        /// For tokens sent
        #[arg(long, value_name = "USD", value_parser = dollars)]
        input: f64,
        /// For tokens received
        #[arg(long, value_name = "USD", value_parser = dollars)]
        output: f64,
    },
    /// Say what a currency is worth, for budgets in manifests
    Rate {
        currency: Label,
        #[arg(value_parser = dollars)]
        usd: f64,
    },
    /// Take a model or a currency out
    Remove { name: Label },
}

pub fn dollars(text: &str) -> Result<f64, String> {
    let amount =
        text.trim().trim_start_matches('$').parse().ok().filter(|amount: &f64| amount.is_finite() && *amount >= 0.0);
    amount.ok_or_else(|| "write an amount with a point and no comma, such as 12.50".to_owned())
}

impl UsedArgs {
    pub fn amounts(&self) -> TokenUsage {
        TokenUsage { tokens_in: self.tokens_in, tokens_out: self.tokens_out, cost_usd: self.cost_usd }
    }
}

pub async fn run(Args { task, report }: Args, session: &Session) -> Result<()> {
    let days @ (from, to) = report.days(task.is_none().then(this_month));
    let cost = Cost { from, to, agent_id: report.agent.clone(), task_id: task, by: report.by(&[Dimension::Agent]) };
    let costs = session.connect(Intent::Read).await?.call(&cost).await?;
    let known = costs.total.cost_usd.map(|cost| Unit::Usd.format_amount(cost));
    let unpriced =
        format!("{} with no price; see `crewbus price set`", pluralize(costs.total.unpriced_tokens as usize, "token"));
    let sum = match (known, costs.total.unpriced_tokens) {
        (known, 0) => known.unwrap_or("no cost was reported".to_owned()),
        (None, _) => format!("the cost is unknown, for {unpriced}"),
        (Some(known), _) => format!("{known}, and {unpriced}"),
    };
    report.show(&costs, format!("{}: {sum}.", report::stretch(days)), session)
}

pub async fn usage(UsageCommand::Record { kind, used }: UsageCommand, session: &Session) -> Result<()> {
    let samples = vec![Sample { usage: used.amounts(), kind, model: used.model, task_id: used.task, day: None }];
    let reply = session.connect(Intent::Change).await?.call(&RecordUsage { samples, from_wrapper: false }).await?;
    session.show(&reply, |_| "Recorded.".to_owned())
}

fn describe(PriceTable { models, currencies }: &PriceTable) -> String {
    if models.is_empty() && currencies.is_empty() {
        return "No prices, so a cost is known only where it is reported. `crewbus price set MODEL --input USD --output USD` adds one.".to_owned();
    }
    let rows = models
        .iter()
        .map(|(model, price)| [model.to_string(), format!("${}", price.input), format!("${}", price.output)]);
    let rates =
        currencies.iter().map(|(currency, usd)| format!("\n1 {} is ${usd}.", crate::output::sanitize_line(currency)));
    table(["MODEL", "A MILLION IN", "A MILLION OUT"], rows) + &rates.collect::<String>()
}

pub async fn price(command: PriceCommand, session: &Session) -> Result<()> {
    let change = match command {
        PriceCommand::List => {
            return session.show(&session.connect(Intent::Read).await?.call(&ShowPrices {}).await?, describe);
        }
        PriceCommand::Set { model, input, output } => {
            SetPrices { models: [(model, Some(Price { input, output }))].into(), ..SetPrices::default() }
        }
        PriceCommand::Rate { currency, usd } => {
            SetPrices { currencies: [(currency, Some(usd))].into(), ..SetPrices::default() }
        }
        PriceCommand::Remove { name } => {
            SetPrices { models: [(name.clone(), None)].into(), currencies: [(name, None)].into() }
        }
    };
    session.show(&session.connect(Intent::Change).await?.call(&change).await?, describe)
}
