//! `crewbus ship`: shows the crew's checked work, asks the Chief to ship it, and carries out an approval.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{Refusal, Target, TaskId, escalation::Escalation, pluralize};
use crewbus_repo::Project;
use crewbus_views::{questions::OpenQuestion, text::excerpt};
use crewbus_worker::ship::{
    Selection,
    offer::{Offer, OfferedTask, offer_unshipped_work},
};

use crate::{
    commands::messages::{
        chief::{self, Answer},
        escalation::view::describe_escalation,
    },
    output::{BOLD, DIM, WARN, block, listing, note, paint, print, sanitize_line},
    session::{Intent, Session},
    target::TargetArgs,
};

const NOT_MERGED: &str = "Nothing is merged yet.";

#[derive(clap::Args)]
pub struct Args {
    /// Ship only this task; repeat it for more
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    only: Vec<TaskId>,
    /// Leave this task out, with those that depend on it; repeat it for more
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    except: Vec<TaskId>,
    #[command(flatten)]
    target: TargetArgs,
}

pub async fn run(Args { only, except, target }: Args, session: &Session) -> Result<()> {
    let project = chosen_project(&target).await?.as_users_worktree();
    let selection = Selection { only, except };
    let client = session.connect(Intent::Change).await?;
    let offer =
        offer_unshipped_work(&client, &project, target.branch, &selection, &|text| note(block(text, 0))).await?;

    if !session.json {
        for branch in &offer.other_branches {
            note(sanitize_line(format!("{branch} has work to ship too: crewbus ship --branch {branch}")));
        }
    }
    match &offer.escalation {
        None => session.show(&offer, describe_empty_offer),
        Some(escalation) if client.me().is_chief() && chief::is_interactive(session) => {
            ask_chief(&offer, escalation.clone(), &client).await
        }
        Some(escalation) => session.show(&offer, |offer| {
            format!("{}{}\n{NOT_MERGED}", describe_tasks(offer), describe_escalation(escalation))
        }),
    }
}

/// Shipping needs the repository itself, so a name can stand only for the one that the command is run in.
async fn chosen_project(args: &TargetArgs) -> Result<Project> {
    if let Some(project) = args.project_at_path().await? {
        return Ok(project);
    }
    if args.repository.is_some() && Project::current().await?.is_none() {
        let problem = "run `crewbus ship` in that repository, or give its path";
        return Err(Refusal::invalid("repository", problem).into());
    }
    let project = Project::require_current().await?;
    let here =
        Target { repository: project.repository().await?, repository_name: project.repository_name(), base: None };
    if !args.filter().await?.includes(Some(&here)) {
        let problem = format!("this is {here}; run `crewbus ship` in the other repository, or give its path");
        return Err(Refusal::invalid("repository", problem).into());
    }
    Ok(project)
}

fn describe_empty_offer(offer: &Offer) -> String {
    let target = &offer.target;
    sanitize_line(match offer.handed_over {
        0 => format!("Your branch has all of the crew's work for it ({target})."),
        count => format!(
            "Your ship command has already run on {}, but your branch does not contain that work yet ({target}).",
            pluralize(count, "task")
        ),
    })
}

async fn ask_chief(offer: &Offer, escalation: Escalation, client: &Client) -> Result<()> {
    print(&describe_tasks(offer))?;
    let question = OpenQuestion { blocked_tasks: 0, escalation };
    match chief::ask_and_decide(&question, 1, client).await? {
        Answer::Choose(_) => {}
        Answer::Skip | Answer::Quit => print(NOT_MERGED)?,
    }
    Ok(())
}

/// The tasks of an offer, with an empty line after each, and then those that it leaves out.
fn describe_tasks(offer: &Offer) -> String {
    let mut text: String = offer.tasks.iter().map(|task| describe_task(task) + "\n\n").collect();
    for task in &offer.left_out {
        text +=
            &paint(WARN, sanitize_line(format!("{} ({}) stays behind, because {}.", task.id, task.title, task.reason)));
        text += "\n";
    }
    text
}

fn describe_task(task: &OfferedTask) -> String {
    let mut lines = vec![paint(BOLD, sanitize_line(format!("{}: {}", task.id, task.title)))];
    if !task.summary.is_empty() {
        lines.push(block(&excerpt(&task.summary), 2));
    }
    if let Some(verdict) = &task.verdict {
        lines.push(paint(DIM, format!("  By {}.", verdict.agent)));
    }
    lines.extend(task.proof.iter().map(|line| paint(DIM, format!("  {}", sanitize_line(line)))));
    lines.extend(task.risks.iter().map(|risk| paint(WARN, format!("  {}", sanitize_line(&risk.text)))));
    if let Some(diff_of_tests) = &task.diff_of_tests {
        lines.push(listing(diff_of_tests));
        lines.push("  The whole change:".to_owned());
    }

    lines.push(listing(&task.diff));
    if task.is_truncated {
        let overflow =
            format!("…and more, which `crewbus task diff {}` or `git show {}` prints", task.id, task.commit.short());
        lines.push(paint(DIM, sanitize_line(overflow)));
    }
    lines.join("\n")
}
