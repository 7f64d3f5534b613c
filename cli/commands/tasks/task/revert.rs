//! `crewbus task revert`: says what is built on a done task, and then undoes it.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{Code, TaskId, delegation::Show, task::ShippingState};
use crewbus_views::text::joined;
use crewbus_worker::ship::revert::{DependentTask, Reversal, Reverted};

use super::{repository::project_of, view};
use crate::{
    commands::messages::{chief::is_interactive, terminal::read_line},
    output::{note, sanitize_line},
    session::Session,
};

pub async fn run(id: TaskId, client: &Client, session: &Session) -> Result<()> {
    let task = client.call(&Show { id }).await?.task;
    let project = project_of(&task, client).await?.project;
    let reversal = Reversal::prepare(client, &project, &task.id).await?;

    if reversal.task.shipping == Some(ShippingState::HandedOver) {
        note("Your ship command has already run on it, so a new commit undoes it. That goes with your next ship.");
    }
    if !reversal.built_on_it.is_empty() {
        note(format!("These tasks are built on {}, and will no longer be done without it:", sanitize_line(&task.id)));
        for DependentTask { id, title, .. } in &reversal.built_on_it {
            note(format!("  {}", sanitize_line(format!("{id} ({title})"))));
        }
        if is_interactive(session) {
            confirm()?;
        }
    }

    let was_unshipped = reversal.is_unshipped();
    let reverted = reversal.carry_out(client).await?;
    session.show(&reverted, |reverted| {
        if was_unshipped {
            describe_taken_out(reverted)
        } else {
            view::headline(&reverted.reply.task, &reverted.reply.overlaps)
        }
    })
}

fn confirm() -> Result<()> {
    let answer = read_line("Take it out? [y/N]")?.unwrap_or_default();
    if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        return Ok(());
    }
    Err(Code::Forbidden.because("nothing was changed").into())
}

fn describe_taken_out(Reverted { reply, sent_back, held }: &Reverted) -> String {
    let mut lines =
        vec![sanitize_line(format!("{} is taken out, and will not ship: {}", reply.task.id, reply.task.title))];
    if !sent_back.is_empty() {
        let ids = sanitize_line(joined(sent_back.iter().map(|task| &task.id)));
        lines.push(format!("No longer done: {ids}. `crewbus status` shows any that need you."));
    }
    if let Some(reason) = held {
        lines.push(sanitize_line(format!("The rest of the stack is not checked without it yet, because {reason}.")));
    }
    lines.join("\n")
}
