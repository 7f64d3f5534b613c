//! `crewbus usage`: lets an agent report the tokens and the money that it has used.

use anyhow::Result;
use crewbus_protocol::{
    Label, TaskId,
    usage::{RecordUsage, Sample, TokenCounts, TokenUsage},
};

use super::parse_usd;
use crate::{
    output::sanitize_line,
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum UsageCommand {
    /// Report tokens or money that you have used
    Record {
        /// The kind of work that it was for, such as triage
        #[arg(long)]
        kind: Option<Label>,
        /// A subscription pays for it, so its cost is only an estimate
        #[arg(long)]
        subscription: bool,
        #[command(flatten)]
        usage: UsageArgs,
    },
}

/// The flags that say what was used. `decisions record` takes them too.
#[derive(clap::Args)]
pub struct UsageArgs {
    /// The model that you used [default: the one in your definition]
    #[arg(long)]
    pub model: Option<Label>,
    /// The tokens sent to the model, including cached ones
    #[arg(long, value_name = "N", default_value_t = 0)]
    tokens_in: u64,
    /// The tokens received from the model, including its reasoning
    #[arg(long, value_name = "N", default_value_t = 0)]
    tokens_out: u64,
    /// The part of --tokens-in that was read from a cache
    #[arg(long, value_name = "N", default_value_t = 0)]
    tokens_cache_read: u64,
    /// The part of --tokens-in that was written to a cache
    #[arg(long, value_name = "N", default_value_t = 0)]
    tokens_cache_write: u64,
    /// The part of --tokens-out that was reasoning
    #[arg(long, value_name = "N", default_value_t = 0)]
    tokens_reasoning: u64,
    /// What it cost, in US dollars [default: worked out from the table of prices]
    #[arg(long = "usd", value_name = "USD", value_parser = parse_usd)]
    cost_usd: Option<f64>,
    /// The task that it was for
    #[arg(long, value_name = "ID", env = "CREWBUS_TASK_ID")]
    pub task: Option<TaskId>,
}

impl UsageArgs {
    pub fn token_usage(&self) -> TokenUsage {
        let Self { tokens_in, tokens_out, tokens_cache_read, tokens_cache_write, tokens_reasoning, .. } = *self;
        let tokens = TokenCounts { tokens_in, tokens_out, tokens_cache_read, tokens_cache_write, tokens_reasoning };
        TokenUsage { tokens, cost_usd: self.cost_usd }
    }
}

pub async fn usage(command: UsageCommand, session: &Session) -> Result<()> {
    let UsageCommand::Record { kind, subscription, usage } = command;
    let sample = Sample {
        usage: usage.token_usage(),
        kind,
        model: usage.model,
        task_id: usage.task,
        subscription,
        ..Sample::default()
    };

    let client = session.connect(Intent::Change).await?;
    let reply = client.call(&RecordUsage { samples: vec![sample], from_wrapper: false }).await?;
    session.show(&reply, |reply| match &reply.over_budget {
        Some(budget) => format!("Recorded. A budget is spent: {}.", sanitize_line(budget)),
        None => "Recorded.".to_owned(),
    })
}
