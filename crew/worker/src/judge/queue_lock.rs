//! Chooses which of a repository's judges runs the merge queue of a stack.
//!
//! Two judges that both ran it would only make each other's checks useless. So the others stand by until the first one
//! exits or goes silent. Correctness does not depend on this, because the ledger refuses a merge made on an old head.

use std::{
    cell::RefCell,
    fs::{self, File},
    io::Write,
    path::PathBuf,
};

use anyhow::Result;
use crewbus_local::files::try_lock;
use crewbus_nats::Client;
use crewbus_protocol::{Branch, RunId, fingerprint, status};
use crewbus_repo::Project;

use crate::{log, session::call_with_retries};

/// A lock on a file, in which the holder writes its name and its run.
pub struct QueueLock {
    path: PathBuf,
    /// It is `None` for a command of the Chief's, which has no run.
    run: Option<RunId>,
    held: RefCell<Option<File>>,
}

impl QueueLock {
    pub fn new(project: &Project, base: &Branch, run: Option<RunId>) -> Self {
        let path = project.common_dir.join(format!("crewbus/queues/{:016x}.lock", fingerprint(base.as_str())));
        Self { path, run, held: RefCell::default() }
    }

    /// Whether this judge is to run the queue. It takes the lock if that is free.
    pub async fn try_lead(&self, client: &Client) -> Result<bool> {
        if self.held.borrow().is_some() {
            return Ok(true);
        }
        if let Some(mut file) = try_lock(&self.path)? {
            file.set_len(0)?;
            if let Some(run) = &self.run {
                file.write_all(format!("{} {run}", client.me()).as_bytes())?;
            }
            self.held.replace(Some(file));
            return Ok(true);
        }
        self.is_holder_silent(client).await
    }

    /// A judge that is frozen still holds the lock, but the bus no longer counts it as present.
    async fn is_holder_silent(&self, client: &Client) -> Result<bool> {
        let text = fs::read_to_string(&self.path)?;
        // A holder that has only just taken the lock may not have written its name yet, and a command writes none.
        let Some((holder, run)) = text.split_once(' ') else { return Ok(false) };
        match call_with_retries(client, &status::Show { agent_id: holder.to_owned() }).await {
            Ok(reply) => Ok(!reply.agent.is_present() || reply.agent.run.as_str() != run),
            Err(refusal) => {
                log::debug(client.me(), format!("{holder} holds the queue's lock, but has no status: {refusal}"));
                Ok(true)
            }
        }
    }
}
