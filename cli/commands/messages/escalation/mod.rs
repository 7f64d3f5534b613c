//! The commands for escalations, which are questions to the Chief: `escalate`, `escalations`, `decide`, `decision` and
//! `withdraw`.

pub mod view;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use crewbus_local::{input::read_message, time::parse_duration};
use crewbus_protocol::{
    Refusal, TaskId,
    escalation::{
        AwaitDecision, Choice, Decide, EscalationToChiefAgentic, EscalationType, Escalations, List, Situation,
        UseApproval, Withdraw,
    },
};
use crewbus_worker::ship::decide::decide_and_ship;
use serde_json::{Value, json};

pub use self::view::situation;
use self::view::{describe_decided, describe_escalations, describe_state, note_wait};
use super::envelope::fill_envelope;
use crate::{
    output::{sanitize_line, warn},
    session::{Intent, Session},
    target::{self, TargetArgs},
};

#[derive(clap::Args)]
#[command(after_help = r#"Example:
  crewbus escalate --task t-4 --summary "Drop the XML export?" \
    --impact "Porting it takes two days" \
    --option "drop: Remove it | Two users need it" \
    --option "keep: Port it | The release slips""#)]
pub struct EscalateArgs {
    /// The question, in a sentence or two
    #[arg(long, value_name = "TEXT", required_unless_present = "file")]
    summary: Option<String>,
    /// How the problem affects the plan
    #[arg(long, value_name = "TEXT", required_unless_present = "file")]
    impact: Option<String>,
    /// An answer that the Chief can choose; give two or more
    #[arg(long = "option", value_name = "LABEL: DESCRIPTION | TRADEOFF")]
    options: Vec<String>,
    /// The type of question: prioritization_decision, scope_change, external_dependency_failure, timeline_impact,
    /// irreversible_action_approval, budget_exceeded, repeated_failure or shippability_assessment
    #[arg(long = "type", value_name = "TYPE", default_value = "scope_change")]
    escalation_type: EscalationType,
    /// Which option you would choose, and why
    #[arg(long, value_name = "TEXT")]
    recommendation: Option<String>,
    /// What you have already tried
    #[arg(long, value_name = "TEXT")]
    tried: Option<String>,
    /// The task that must wait for the decision; it keeps its commits, and waiting does not use up an attempt
    #[arg(long, value_name = "ID")]
    task: Option<TaskId>,
    /// A few words that name the subject; questions with the same topic and option labels are combined into one
    #[arg(long, value_name = "TEXT")]
    topic: Option<String>,
    /// When to remind the Chief, such as 2h or 2027-01-05; nothing is decided automatically when it passes
    #[arg(long, value_name = "WHEN")]
    deadline: Option<String>,
    /// Send the whole question (an EscalationToChiefAgentic) from this JSON file; - reads standard input
    #[arg(
        long,
        conflicts_with_all = [
            "summary", "impact", "options", "escalation_type", "recommendation", "tried", "task", "topic", "deadline",
        ]
    )]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Also list the questions that have been decided or withdrawn
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(clap::Args)]
pub struct DecideArgs {
    /// The escalation's id, or its first few characters
    id: String,
    /// The label of the option that you choose
    label: String,
    /// A note for the agent that asked
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

#[derive(clap::Args)]
pub struct DecisionArgs {
    /// The escalation's id, or its first few characters
    id: String,
    /// If it is undecided, wait up to this long for the decision
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Use up the approval, just before you do what it allows; this succeeds only once
    #[arg(long = "use")]
    use_approval: bool,
}

#[derive(clap::Args)]
pub struct WithdrawArgs {
    /// The escalation's id, or its first few characters
    id: String,
}

pub async fn escalate(args: EscalateArgs, session: &Session) -> Result<()> {
    let question = match &args.file {
        Some(file) => read_message(file)?,
        None => question_from_flags(args)?,
    };
    let blocked_task = question["task_id"].as_str().map(sanitize_line);

    let client = session.connect(Intent::Change).await?;
    let question = fill_envelope(question, "escalation_id", client.me());
    let reply = client.call_json::<EscalationToChiefAgentic>(question).await?;
    session.show(&reply, |reply| {
        let id = reply.escalation.question.short_id();
        let next_step = match blocked_task {
            Some(task) => format!("Stop work on {task}: it becomes ready again once the Chief has answered."),
            None => format!("The answer comes to your inbox, or wait for it: crewbus decision {id} --wait 10m"),
        };
        format!("Asked the Chief ({id}). {next_step}")
    })
}

fn question_from_flags(args: EscalateArgs) -> Result<Value, Refusal> {
    if args.options.len() < 2 {
        return Err(Refusal::invalid("options", "give the Chief two or more, each as --option 'LABEL: what it means'"));
    }

    let situation = Situation {
        summary: args.summary.unwrap_or_default(),
        impact: args.impact.unwrap_or_default(),
        what_has_been_tried: args.tried,
        ..Situation::default()
    };
    let options: Vec<_> = args.options.iter().map(|text| choice(text)).collect();
    // A question is worth asking even where no branch can be named, as with a detached HEAD.
    let target = target::here().unwrap_or_else(|error| {
        warn(format!("this question names no branch: {error:#}"));
        None
    });
    Ok(json!({
        "escalation_type": args.escalation_type,
        "recommendation": args.recommendation,
        "task_id": args.task,
        "target": target,
        "topic": args.topic,
        "deadline_for_decision": args.deadline,
        "situation": situation,
        "options": options,
    }))
}

/// Reads an option written as `LABEL: DESCRIPTION | TRADEOFF`. Without a colon, the text is both label and description.
pub fn choice(text: &str) -> Choice {
    let (label, rest) = text.split_once(':').unwrap_or((text, text));
    let (description, tradeoff) = rest.split_once('|').unwrap_or((rest, ""));
    Choice {
        label: label.trim().to_owned(),
        description: description.trim().to_owned(),
        tradeoff: tradeoff.trim().to_owned(),
        ..Choice::default()
    }
}

pub async fn list(ListArgs { all, target }: ListArgs, session: &Session) -> Result<()> {
    let filter = target.filter().await?;
    let client = session.connect(Intent::Read).await?;
    let mut escalations = client.list_all(|cursor| List { all, cursor }).await?;
    escalations.retain(|escalation| filter.includes(escalation.question.target.as_ref()));
    escalations.sort_by_key(|escalation| escalation.raised_at);
    session.show(&Escalations { escalations, cursor: None }, |listed| describe_escalations(&listed.escalations))
}

pub async fn decide(DecideArgs { id, label, note }: DecideArgs, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Change).await?;
    let decided = decide_and_ship(&Decide { id, label, note }, &client, &note_wait).await?;
    session.show(&decided.reply, |_| describe_decided(&decided, client.me()))
}

pub async fn decision(DecisionArgs { id, wait, use_approval }: DecisionArgs, session: &Session) -> Result<()> {
    let intent = if use_approval { Intent::Change } else { Intent::Read };
    let client = session.connect(intent).await?;
    let mut reply = client.wait(&AwaitDecision { id: id.clone() }, wait.unwrap_or_default()).await?;
    if use_approval {
        reply = client.call(&UseApproval { id }).await?;
    }
    session.show(&reply, |reply| describe_state(&reply.escalation))
}

pub async fn withdraw(WithdrawArgs { id }: WithdrawArgs, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Change).await?;
    let reply = client.call(&Withdraw { id }).await?;
    session.show(&reply, |reply| describe_state(&reply.escalation))
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn an_option_keeps_its_three_parts(
            label in "[a-z]{1,9}",
            description in "x[^|]{0,9}x",
            tradeoff in "x.{0,9}x",
        ) {
            let parsed = choice(&format!("{label}: {description} | {tradeoff}"));
            prop_assert_eq!(parsed.label, label);
            prop_assert_eq!(parsed.description, description);
            prop_assert_eq!(parsed.tradeoff, tradeoff);
        }
    }
}
