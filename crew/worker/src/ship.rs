//! Carries out the Chief's approval to ship.

use std::fs::File;

use anyhow::Result;
use crewbus_local::home::lock_file;
use crewbus_nats::Client;
use crewbus_protocol::{
    Repository,
    delegation::{Board, Shipped, Watch},
    shorten,
};
use crewbus_repo::{Project, ship::arrived};

pub enum Shipment {
    /// With what to tell a person.
    Delivered(String),
    /// With the problem, which the bus has been told.
    Failed(String),
}

pub async fn board(client: &Client, repository: &Repository) -> Result<Board> {
    Ok(client.call(&Watch { repository: Some(repository.clone()), ..Watch::default() }).await?)
}

/// A judge and the Chief's own command may both come to ship, and an approval is good for one try.
pub fn lock(project: &Project) -> Result<File> {
    lock_file(&project.common.join("crewbus/ship.lock"))
}

/// Ships the commit that the Chief has approved, if there is one, and otherwise notices a merge made by hand.
pub async fn carry_out(lock: File, client: &Client, project: &Project) -> Result<Option<Shipment>> {
    let repository = project.repository().await?;
    let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
    let Board { head: Some(head), to_ship, is_shipped, .. } = board(client, &repository).await? else {
        return Ok(None);
    };
    let outcome = match &to_ship {
        Some(commit) => project.ship(commit, &head).await,
        None if !is_shipped && project.has(&head).await? => Ok(arrived(&head)),
        None => return Ok(None),
    };
    let outcome = outcome.map_err(|why| shorten(&format!("{why:#}"), 4_000));
    client.call(&Shipped { repository, commit: to_ship.unwrap_or(head), problem: outcome.clone().err() }).await?;
    project.forget_ship_command()?;
    Ok(Some(outcome.map_or_else(Shipment::Failed, Shipment::Delivered)))
}
