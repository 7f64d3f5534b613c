//! Asking the Chief, and the Chief's answers.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use crewbus_protocol::{
    Refusal, TaskId,
    escalation::{
        AwaitDecision, Choice, Decide, Escalation, EscalationState, EscalationToChiefAgentic, EscalationType,
        Escalations, List, Situation, Withdraw,
    },
};
use serde_json::json;

use super::mail::stamped;
use crate::{
    input::{duration, read_message},
    output::{BOLD, DIM, GOOD, ago, block, line, paint},
    session::{Intent, Session},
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
    /// What it means for the plan
    #[arg(long, value_name = "TEXT", required_unless_present = "file")]
    impact: Option<String>,
    /// A choice; give two or more
    #[arg(long = "option", value_name = "LABEL: DESCRIPTION | TRADEOFF")]
    options: Vec<String>,
    /// prioritization_decision, scope_change, external_dependency_failure, timeline_impact,
    /// irreversible_action_approval, budget_exceeded, repeated_failure or shippability_assessment
    #[arg(long = "type", value_name = "TYPE", default_value = "scope_change")]
    escalation_type: EscalationType,
    /// Which option you would take, and why
    #[arg(long, value_name = "TEXT")]
    recommendation: Option<String>,
    /// What has been tried
    #[arg(long, value_name = "TEXT")]
    tried: Option<String>,
    /// The task that must wait for the decision; it keeps its commits and uses no attempt
    #[arg(long, value_name = "ID")]
    task: Option<TaskId>,
    /// Send the EscalationToChiefAgentic in this JSON file, or with - on standard input
    #[arg(long, conflicts_with_all = ["summary", "impact", "options", "escalation_type", "recommendation", "tried", "task"])]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Include those that are decided or withdrawn
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
pub struct DecideArgs {
    /// The escalation's id, or the start of it
    id: String,
    /// The option that you choose
    label: String,
    /// Anything that the agent should know
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

#[derive(clap::Args)]
pub struct DecisionArgs {
    /// The escalation's id, or the start of it
    id: String,
    /// Wait this long for the decision
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait: Option<Duration>,
}

#[derive(clap::Args)]
pub struct WithdrawArgs {
    /// The escalation's id, or the start of it
    id: String,
}

fn choice(text: &str) -> Choice {
    let (label, rest) = text.split_once(':').unwrap_or((text, text));
    let (description, tradeoff) = rest.split_once('|').unwrap_or((rest, ""));
    let [label, description, tradeoff] = [label, description, tradeoff].map(|part| part.trim().to_owned());
    Choice { label, description, tradeoff, ..Choice::default() }
}

/// The situation and the options.
pub fn describe_question(question: &EscalationToChiefAgentic) -> String {
    let Situation { summary, impact, root_cause, what_has_been_tried, .. } = &question.situation;
    let remarks = [("Impact", Some(impact)), ("Cause", root_cause.as_ref()), ("Tried", what_has_been_tried.as_ref())];
    let advice =
        [("Recommended", question.recommendation.as_ref()), ("Needed by", question.deadline_for_decision.as_ref())];
    let remark = |(name, text): (&str, Option<&String>)| {
        Some(block(&format!("{name}: {}", text.filter(|text| !text.is_empty())?), 2))
    };
    let mut lines = vec![paint(BOLD, block(summary, 2))];
    lines.extend(remarks.into_iter().filter_map(remark));
    let width = question.options.iter().map(|option| option.label.chars().count()).max().unwrap_or(0).min(24);
    lines.extend(question.options.iter().map(|option| {
        let risk = option.risk_level.map(|risk| format!("{risk} risk"));
        let costs: Vec<_> = [Some(&option.tradeoff), option.estimated_time.as_ref(), risk.as_ref()]
            .into_iter()
            .flatten()
            .filter(|text| !text.is_empty())
            .map(line)
            .collect();
        let costs = if costs.is_empty() { String::new() } else { paint(DIM, format!(" ({})", costs.join("; "))) };
        format!("    {}  {}{costs}", paint(BOLD, format!("{:width$}", line(&option.label))), line(&option.description))
    }));
    lines.extend(advice.into_iter().filter_map(remark));
    lines.join("\n")
}

fn outcome(Escalation { state, decision, question, .. }: &Escalation) -> String {
    match (decision, state) {
        (Some(decision), _) => format!(
            "Decided: {}{}",
            paint(GOOD, line(&decision.label)),
            decision.note.as_ref().map(|note| format!(" ({})", line(note))).unwrap_or_default()
        ),
        (None, EscalationState::Open) => {
            format!("The Chief answers with: crewbus decide {} LABEL", question.short_id())
        }
        (None, _) => "Withdrawn.".to_owned(),
    }
}

fn describe(escalation: &Escalation) -> String {
    let question = &escalation.question;
    let task = question.task_id.as_ref().map(|id| format!(", about {}", line(id))).unwrap_or_default();
    let about = paint(
        DIM,
        format!("{} from {}{task}, {}", question.escalation_type, question.from_agent, ago(escalation.raised_at)),
    );
    format!("{} {about}\n{}\n  {}", paint(BOLD, question.short_id()), describe_question(question), outcome(escalation))
}

pub async fn escalate(args: EscalateArgs, session: &Session) -> Result<()> {
    let question = match &args.file {
        Some(file) => read_message(file)?,
        None if args.options.len() < 2 => {
            return Err(Refusal::invalid(
                "options",
                "give the Chief two or more, each as --option 'LABEL: what it means'",
            )
            .into());
        }
        None => {
            let (summary, impact) = (args.summary.unwrap_or_default(), args.impact.unwrap_or_default());
            json!({
                "escalation_type": args.escalation_type, "recommendation": args.recommendation, "task_id": args.task,
                "situation": Situation { summary, impact, what_has_been_tried: args.tried, ..Situation::default() },
                "options": args.options.iter().map(|text| choice(text)).collect::<Vec<_>>(),
            })
        }
    };
    let client = session.connect(Intent::Change).await?;
    let reply = client.call_with::<EscalationToChiefAgentic>(stamped(question, "escalation_id", &client)).await?;
    session.show(&reply, |reply| {
        let (question, id) = (&reply.escalation.question, reply.escalation.question.short_id());
        match &question.task_id {
            Some(task) => {
                format!("Asked the Chief ({id}). Stop work on {}: it comes back with the answer.", line(task))
            }
            None => format!(
                "Asked the Chief ({id}). The answer comes to your inbox, or wait for it: crewbus decision {id} --wait \
                 10m"
            ),
        }
    })
}

pub async fn list(ListArgs { all }: ListArgs, session: &Session) -> Result<()> {
    let mut escalations = session.connect(Intent::Read).await?.all(|cursor| List { all, cursor }).await?;
    escalations.sort_by_key(|escalation| escalation.raised_at);
    session.show(&Escalations { escalations, cursor: None }, |listed| match &listed.escalations[..] {
        [] => "No question waits for the Chief.".to_owned(),
        escalations => escalations.iter().map(describe).collect::<Vec<_>>().join("\n\n"),
    })
}

pub async fn decide(DecideArgs { id, label, note }: DecideArgs, session: &Session) -> Result<()> {
    let reply = session.connect(Intent::Change).await?.call(&Decide { id, label, note }).await?;
    session.show(&reply, |reply| {
        format!("{}. {} has been told.", outcome(&reply.escalation), reply.escalation.question.from_agent)
    })
}

pub async fn decision(DecisionArgs { id, wait }: DecisionArgs, session: &Session) -> Result<()> {
    let reply = session.connect(Intent::Read).await?.wait(&AwaitDecision { id }, wait.unwrap_or_default()).await?;
    session.show(&reply, |reply| outcome(&reply.escalation))
}

pub async fn withdraw(WithdrawArgs { id }: WithdrawArgs, session: &Session) -> Result<()> {
    let reply = session.connect(Intent::Change).await?.call(&Withdraw { id }).await?;
    session.show(&reply, |reply| outcome(&reply.escalation))
}
