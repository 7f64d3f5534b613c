//! `crewbus task revert`: says what is built on a done task, and then undoes it.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{Code, TaskId, delegation::Show, task::ShippingState};
use crewbus_views::text::joined;
use crewbus_worker::ship::{
    DependentTask, Removal,
    revert::{Reversal, Reverted},
};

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
    confirm_dependents(&task.id, &reversal.built_on_it, "Take it out?", session)?;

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

/// Lists the tasks that are built on `id`, if there are any, and on a terminal asks whether to go on.
pub fn confirm_dependents(id: &TaskId, dependents: &[DependentTask], question: &str, session: &Session) -> Result<()> {
    if dependents.is_empty() {
        return Ok(());
    }
    note(format!("These tasks are built on {}, and will no longer be done without it:", sanitize_line(id)));
    for DependentTask { id, title, .. } in dependents {
        note(format!("  {}", sanitize_line(format!("{id} ({title})"))));
    }
    if !is_interactive(session) {
        return Ok(());
    }
    let answer = read_line(&format!("{question} [y/N]"))?.unwrap_or_default();
    if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        return Ok(());
    }
    Err(Code::Forbidden.because("nothing was changed").into())
}

fn describe_taken_out(Reverted { reply, removal }: &Reverted) -> String {
    let headline = format!("{} is taken out, and will not ship: {}", reply.task.id, reply.task.title);
    sanitize_line(headline) + &describe_removal(removal)
}

/// What has become of the rest of the stack, with a line break before each line.
pub fn describe_removal(Removal { sent_back, held }: &Removal) -> String {
    let mut text = String::new();
    if !sent_back.is_empty() {
        let ids = joined(sent_back.iter().map(|task| &task.id));
        text += &format!("\nNo longer done: {ids}. `crewbus status` shows any that need you.");
    }
    if let Some(reason) = held {
        text += &format!("\nThe rest of the stack is not checked without it yet, because {}.", sanitize_line(reason));
    }
    text
}
