//! Ships the crew's work to the owner's branch, once the Chief has approved it.
//!
//! [`offer`] asks for the approval, and [`decide`] records the Chief's answer and acts on it.

pub mod decide;
pub mod offer;

use std::fs::File;

use anyhow::Result;
use crewbus_local::files;
use crewbus_nats::Client;
use crewbus_protocol::{
    Repository,
    delegation::{Board, ReportShipped, WatchBoard},
    shorten,
};
use crewbus_repo::{Project, ship::shipped_message};

const MAX_PROBLEM_CHARS: usize = 4_000;

/// How shipping went. The bus has been told in either case.
pub enum ShipOutcome {
    /// It holds a message for a person, which says what was shipped.
    Shipped(String),
    /// It holds the reason why nothing was shipped.
    Failed(String),
}

/// Reads the current board of a repository.
async fn read_board(client: &Client, repository: &Repository) -> Result<Board> {
    let request = WatchBoard { repository: Some(repository.clone()), ..WatchBoard::default() };
    Ok(client.call(&request).await?)
}

/// Opens the file that [`ship_if_approved`] locks.
///
/// A judge and the Chief's own command may both try to ship, but an approval allows only one try.
pub fn open_lock_file(project: &Project) -> Result<File> {
    files::open_lock_file(&project.common_dir.join("crewbus/ship.lock"))
}

/// Ships the commit that the Chief has approved. If there is none, but the owner has merged the crew's work by hand, it
/// reports that as shipped. Returns `None` if there was nothing to do.
pub async fn ship_if_approved(ship_lock: File, client: &Client, project: &Project) -> Result<Option<ShipOutcome>> {
    let repository = project.repository().await?;
    let _lock = wait_for_lock(ship_lock).await?;
    let Board { head: Some(head), to_ship, is_shipped, .. } = read_board(client, &repository).await? else {
        return Ok(None);
    };

    let result = match &to_ship {
        Some(commit) => project.ship(commit, &head).await,
        None if !is_shipped && project.base_contains(&head).await? => Ok(shipped_message(&head)),
        None => return Ok(None),
    };
    let outcome = match result {
        Ok(message) => ShipOutcome::Shipped(message),
        Err(error) => ShipOutcome::Failed(shorten(&format!("{error:#}"), MAX_PROBLEM_CHARS)),
    };

    let problem = match &outcome {
        ShipOutcome::Shipped(_) => None,
        ShipOutcome::Failed(problem) => Some(problem.clone()),
    };
    client.call(&ReportShipped { repository, commit: to_ship.unwrap_or(head), problem }).await?;
    project.clear_ship_record()?;
    Ok(Some(outcome))
}

async fn wait_for_lock(file: File) -> Result<File> {
    let locking = tokio::task::spawn_blocking(move || {
        file.lock()?;
        Ok(file)
    });
    locking.await?
}
