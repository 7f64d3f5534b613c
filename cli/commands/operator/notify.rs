//! `crewbus notify`: chooses how the Chief is notified of new questions.

use std::time::Duration;

use anyhow::{Context, Result};
use crewbus_local::{
    home::Home,
    time::{millis, parse_duration},
};
use crewbus_protocol::Code;
use crewbus_server::notify::{Channel, NotifySettings};
use serde_json::json;

use crate::session::{Intent, Session};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Choose where notices go
    Set(SetArgs),
    /// Send a notice now, to see that it arrives
    Test,
    /// Stop sending notices
    Off,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("channel").required(true))]
pub struct SetArgs {
    /// A webhook that takes Slack's format
    #[arg(long, value_name = "URL", group = "channel")]
    slack: Option<String>,
    /// A webhook that takes plain JSON
    #[arg(long, value_name = "URL", group = "channel")]
    webhook: Option<String>,
    /// A shell command; it gets the JSON on standard input, and the text in CREWBUS_NOTICE
    #[arg(long, group = "channel")]
    command: Option<String>,
    /// The least time between two notices; questions that arrive meanwhile go in the next one
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "5m")]
    throttle: Duration,
}

impl SetArgs {
    fn into_settings(self) -> NotifySettings {
        let channel = match self {
            Self { slack: Some(url), .. } => Channel::Slack(url),
            Self { webhook: Some(url), .. } => Channel::Webhook(url),
            Self { command: Some(script), .. } => Channel::Command(script),
            _ => unreachable!("the parser requires one channel"),
        };
        NotifySettings { channel, throttle_ms: millis(Some(self.throttle)).unwrap_or_default() }
    }
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let token = session.token(Intent::Change)?;
    let home = Home::find()?;
    if !token.name.is_chief() {
        return Err(Code::Forbidden.because("only the Chief chooses where notices go").into());
    }

    let workspace = &token.workspace;
    let message = match command {
        Command::Set(args) => {
            args.into_settings().save(&home, workspace)?;
            "Notices are on. `crewbus notify test` sends one now."
        }
        Command::Test => {
            let settings =
                NotifySettings::load(&home, workspace)?.context("notices are off; see `crewbus notify set --help`")?;
            settings.channel.send_test(workspace).await?;
            "The test notice was accepted."
        }
        Command::Off => {
            NotifySettings::remove(&home, workspace)?;
            "Notices are off."
        }
    };

    let is_notifying = NotifySettings::load(&home, workspace)?.is_some();
    session.show(&json!({ "notifying": is_notifying }), |_| message.to_owned())
}
