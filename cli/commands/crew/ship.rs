//! `crewbus ship`: shows the crew's checked work, asks the Chief to ship it, and carries out an approval.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_repo::{INTEGRATION_BRANCH, Project};
use crewbus_views::questions::OpenQuestion;
use crewbus_worker::ship::offer::{Offer, OfferOutcome, OfferedTask, offer_unshipped_work};
use serde_json::json;

use crate::{
    commands::messages::{
        chief::{self, Answer},
        escalation::view::describe_escalation,
    },
    output::{BOLD, DIM, block, listing, paint, print, sanitize_line},
    session::{Intent, Session},
};

const NOT_MERGED: &str = "Nothing is merged yet.";

pub async fn run(session: &Session) -> Result<()> {
    let project = Project::require_current().await?;
    let client = session.connect(Intent::Change).await?;

    match offer_unshipped_work(&client, &project).await? {
        OfferOutcome::AlreadyMerged => {
            show_nothing_to_ship(format!("Your branch has all of {INTEGRATION_BRANCH}."), session)
        }
        OfferOutcome::ShipCommandHasRun => {
            let reason = format!(
                "Your ship command has already run on the latest commit of {INTEGRATION_BRANCH}, but your branch does \
                 not contain that work yet."
            );
            show_nothing_to_ship(reason, session)
        }
        OfferOutcome::Offered(offer) if client.me().is_chief() && chief::is_interactive(session) => {
            ask_chief(*offer, &client).await
        }
        OfferOutcome::Offered(offer) => session.show(&*offer, |offer| {
            format!("{}{}\n{NOT_MERGED}", describe_tasks(offer), describe_escalation(&offer.reply.escalation))
        }),
    }
}

fn show_nothing_to_ship(reason: String, session: &Session) -> Result<()> {
    session.show(&json!({ "escalation": null, "tasks": [] }), |_| reason)
}

async fn ask_chief(offer: Offer, client: &Client) -> Result<()> {
    print(&describe_tasks(&offer))?;
    let question = OpenQuestion { blocked_tasks: 0, escalation: offer.reply.escalation };
    match chief::ask_and_decide(&question, 1, client).await? {
        Answer::Choose(_) => {}
        Answer::Skip | Answer::Quit => print(NOT_MERGED)?,
    }
    Ok(())
}

/// The tasks of an offer, with an empty line after each.
fn describe_tasks(offer: &Offer) -> String {
    offer.tasks.iter().map(|task| describe_task(task) + "\n\n").collect()
}

fn describe_task(task: &OfferedTask) -> String {
    let mut lines = vec![paint(BOLD, sanitize_line(format!("{}: {}", task.id, task.title)))];
    if let Some(verdict) = &task.verdict {
        lines.push(match &verdict.verified_by {
            Some(judge) => format!("  by {}, verified by {judge}", verdict.agent),
            None => format!("  by {}", verdict.agent),
        });
        lines.push(block(&verdict.evidence, 4));
    }

    lines.push(listing(&task.diff));
    if task.lines_left_out > 0 {
        let overflow = format!("…and {} more lines: crewbus task diff {}", task.lines_left_out, task.id);
        lines.push(paint(DIM, sanitize_line(overflow)));
    }
    lines.join("\n")
}
