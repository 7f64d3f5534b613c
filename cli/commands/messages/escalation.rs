//! Asking the Chief, and the Chief's answers.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use crewbus_local::{input::read_message, time::parse_duration};
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal, TaskId,
    escalation::{
        Action, AwaitDecision, Choice, Decide, Escalation, EscalationReply, EscalationState, EscalationToChiefAgentic,
        EscalationType, Escalations, List, Situation, UseApproval, Withdraw,
    },
};
use crewbus_repo::Project;
use crewbus_views::{
    questions::{asked_by, askers, describe_actions},
    text::{ago, joined},
};
use crewbus_worker::ship::{self, ShipOutcome};
use serde_json::json;

use crate::{
    commands::messages::mail::stamped,
    output::{BOLD, DIM, GOOD, WARN, block, paint, sanitize_line},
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
    /// A few words for what it is about; questions with one topic and the same labels are asked once
    #[arg(long, value_name = "TEXT")]
    topic: Option<String>,
    /// When to remind the Chief, such as 2h or 2027-01-05; it never decides anything
    #[arg(long, value_name = "WHEN")]
    deadline: Option<String>,
    /// Send the EscalationToChiefAgentic in this JSON file, or with - on standard input
    #[arg(long, conflicts_with_all = ["summary", "impact", "options", "escalation_type", "recommendation", "tried", "task", "topic", "deadline"])]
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
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Spend the decision, just before the action that it approves; this succeeds once
    #[arg(long = "use")]
    spend: bool,
}

#[derive(clap::Args)]
pub struct WithdrawArgs {
    /// The escalation's id, or the start of it
    id: String,
}

pub fn choice(text: &str) -> Choice {
    let (label, rest) = text.split_once(':').unwrap_or((text, text));
    let (description, tradeoff) = rest.split_once('|').unwrap_or((rest, ""));
    let [label, description, tradeoff] = [label, description, tradeoff].map(|part| part.trim().to_owned());
    Choice { label, description, tradeoff, ..Choice::default() }
}

/// The situation and the options, each after its key if there are `keys`.
pub fn situation(question: &EscalationToChiefAgentic, keys: &[u8]) -> String {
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
    lines.extend(question.options.iter().zip(0..).map(|(option, n): (_, usize)| {
        let risk = option.risk_level.map(|risk| format!("{risk} risk"));
        let costs: Vec<_> = [Some(&option.tradeoff), option.estimated_time.as_ref(), risk.as_ref()]
            .into_iter()
            .flatten()
            .filter(|text| !text.is_empty())
            .map(sanitize_line)
            .collect();
        let costs = if costs.is_empty() { String::new() } else { paint(DIM, format!(" ({})", costs.join("; "))) };
        let key = keys.get(n).map(|key| format!("[{}] ", *key as char)).unwrap_or_default();
        let effects = describe_actions(&option.carries_out)
            .map(|text| format!("\n{:1$}{2}", "", 6 + key.len() + width, paint(DIM, text)));
        let label = paint(BOLD, format!("{:width$}", sanitize_line(&option.label)));
        format!("    {key}{label}  {}{costs}{}", sanitize_line(&option.description), effects.unwrap_or_default())
    }));
    lines.extend(advice.into_iter().filter_map(remark));
    lines.join("\n")
}

fn outcome(Escalation { state, decision, question, .. }: &Escalation) -> String {
    match (decision, state) {
        (Some(decision), _) => format!(
            "Decided: {}{}",
            paint(GOOD, sanitize_line(&decision.label)),
            decision.note.as_ref().map(|note| format!(" ({})", sanitize_line(note))).unwrap_or_default()
        ),
        (None, EscalationState::Open) => {
            format!("The Chief answers with: crewbus decide {} LABEL", question.short_id())
        }
        (None, _) => "Withdrawn.".to_owned(),
    }
}

pub fn heading(escalation: &Escalation) -> String {
    let question = &escalation.question;
    let task = question.task_id.as_ref().map(|id| format!(", about {}", sanitize_line(id))).unwrap_or_default();
    let about =
        format!("{} from {}{task}, {}", question.escalation_type, asked_by(escalation), ago(escalation.raised_at));
    format!("{} {}", paint(BOLD, question.short_id()), paint(DIM, about))
}

pub fn describe(escalation: &Escalation) -> String {
    format!("{}\n{}\n  {}", heading(escalation), situation(&escalation.question, &[]), outcome(escalation))
}

/// Decides, and says what came of it. The bus runs no git, so a merge is made here if this is its repository.
pub async fn settle(decide: &Decide, client: &Client) -> Result<(EscalationReply, String)> {
    // With the lock taken first, no judge makes the merge, and so a failure is told here.
    let project = Project::current().await.ok().flatten();
    let lock = project.as_ref().and_then(|project| ship::open_lock_file(project).ok());
    if let Some(lock) = &lock {
        // If a judge has it, shipping waits for it below.
        _ = lock.try_lock();
    }
    let mut reply = client.call(decide).await?;
    let Escalation { question, decision, .. } = &reply.escalation;
    let chosen =
        question.options.iter().find(|option| decision.as_ref().is_some_and(|decision| decision.label == option.label));
    let actions = chosen.map_or(&[][..], |option| &option.carries_out);
    let told = Some(joined(askers(&reply.escalation).into_iter().filter(|name| *name != client.me())))
        .filter(|names| !names.is_empty())
        .map(|names| format!(" Told {names}."));
    let mut lines = vec![format!("{}.{}", outcome(&reply.escalation), told.unwrap_or_default())];
    if let Some(Action::Merge { repository, commit }) =
        actions.iter().find(|action| matches!(action, Action::Merge { .. }))
    {
        match project.zip(lock) {
            Some((project, lock)) if project.repository().await.is_ok_and(|own| own == *repository) => {
                match ship::ship_if_approved(lock, client, &project).await? {
                    Some(ShipOutcome::Failed(problem)) => reply.problems.push(problem),
                    Some(ShipOutcome::Shipped(said)) => lines.push(block(&said, 0)),
                    None if project.base_contains(commit).await? => {
                        lines.push(format!("Your branch now has {}.", commit.short()))
                    }
                    None => lines
                        .push("A judge has dealt with it; if that went wrong, `crewbus inbox` says why.".to_owned()),
                }
            }
            _ => lines.push("A judge merges it, or else `crewbus ship` in its repository does.".to_owned()),
        }
    } else if reply.problems.is_empty() {
        lines.extend(describe_actions(actions).map(|text| format!("Done: {text}.")));
    }
    lines.extend(
        reply.problems.iter().map(|problem| format!("{} {}", paint(WARN, "Not carried out:"), sanitize_line(problem))),
    );
    Ok((reply, lines.join("\n")))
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
                "topic": args.topic, "deadline_for_decision": args.deadline,
                "situation": Situation { summary, impact, what_has_been_tried: args.tried, ..Situation::default() },
                "options": args.options.iter().map(|text| choice(text)).collect::<Vec<_>>(),
            })
        }
    };
    let client = session.connect(Intent::Change).await?;
    let task = question["task_id"].as_str().map(sanitize_line);
    let reply = client.call_json::<EscalationToChiefAgentic>(stamped(question, "escalation_id", &client)).await?;
    session.show(&reply, |reply| {
        let id = reply.escalation.question.short_id();
        match &task {
            Some(task) => {
                format!("Asked the Chief ({id}). Stop work on {task}: it comes back with the answer.")
            }
            None => format!(
                "Asked the Chief ({id}). The answer comes to your inbox, or wait for it: crewbus decision {id} --wait \
                 10m"
            ),
        }
    })
}

pub async fn list(ListArgs { all }: ListArgs, session: &Session) -> Result<()> {
    let mut escalations = session.connect(Intent::Read).await?.list_all(|cursor| List { all, cursor }).await?;
    escalations.sort_by_key(|escalation| escalation.raised_at);
    session.show(&Escalations { escalations, cursor: None }, |listed| match &listed.escalations[..] {
        [] => "No question waits for the Chief.".to_owned(),
        escalations => escalations.iter().map(describe).collect::<Vec<_>>().join("\n\n"),
    })
}

pub async fn decide(DecideArgs { id, label, note }: DecideArgs, session: &Session) -> Result<()> {
    let (reply, text) = settle(&Decide { id, label, note }, &session.connect(Intent::Change).await?).await?;
    session.show(&reply, |_| text)
}

pub async fn decision(DecisionArgs { id, wait, spend }: DecisionArgs, session: &Session) -> Result<()> {
    let client = session.connect(if spend { Intent::Change } else { Intent::Read }).await?;
    let reply = client.wait(&AwaitDecision { id: id.clone() }, wait.unwrap_or_default()).await?;
    session
        .show(&if spend { client.call(&UseApproval { id }).await? } else { reply }, |reply| outcome(&reply.escalation))
}

pub async fn withdraw(WithdrawArgs { id }: WithdrawArgs, session: &Session) -> Result<()> {
    let reply = session.connect(Intent::Change).await?.call(&Withdraw { id }).await?;
    session.show(&reply, |reply| outcome(&reply.escalation))
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn an_option_keeps_its_three_parts(label in "[a-z]{1,9}", description in "x[^|]{0,9}x", tradeoff in "x.{0,9}x") {
            let read = choice(&format!("{label}: {description} | {tradeoff}"));
            prop_assert_eq!((read.label, read.description, read.tradeoff), (label, description, tradeoff));
        }
    }
}
