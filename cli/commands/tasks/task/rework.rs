//! `crewbus task rework`: says what is built on a task, and then sends its change back to a worker.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    TaskId,
    delegation::{Rework, Show},
    task::ShippingState,
};
use crewbus_worker::ship::rework::{Reworked, StackInHand, rework};

use super::{
    repository::project_if_here,
    revert::{confirm_dependents, describe_removal},
};
use crate::{output::sanitize_line, session::Session};

pub async fn run(id: TaskId, note: String, client: &Client, session: &Session) -> Result<()> {
    let task = client.call(&Show { id: id.clone() }).await?.task;
    let in_hand = match project_if_here(&task, client).await? {
        Some(here) => StackInHand::find(client, &here.project, &task).await?,
        None => None,
    };
    if let Some(in_hand) = &in_hand {
        confirm_dependents(&id, &in_hand.built_on_it, "Send it back?", session)?;
    }

    let request = Rework { id, commit: task.reviewed_commit().cloned(), note: Some(note), comments: Vec::new() };
    session.show(&rework(client, &request, in_hand).await?, describe)
}

fn describe(Reworked { reply, removal }: &Reworked) -> String {
    let task = &reply.task;
    let outcome = if task.shipping == Some(ShippingState::Rework) {
        "will not ship, and goes back to a worker once a judge has checked its stack without it"
    } else {
        "has gone back to a worker, with its change and your note"
    };
    sanitize_line(format!("{} {outcome}: {}", task.id, task.title)) + &describe_removal(removal)
}
