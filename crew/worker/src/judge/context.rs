//! What all of a judge's merge candidates share.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    fs::File,
    io::Write,
    rc::Rc,
};

use anyhow::Result;
use crewbus_exec::Secrets;
use crewbus_local::home::try_lock;
use crewbus_nats::Client;
use crewbus_protocol::{Name, Refusal, RunId, Verb, status};
use crewbus_repo::{Project, slot::Slot};
use serde::Serialize;
use tokio::sync::Notify;

use super::review::{Opinion, Reviewer};
use crate::{
    WorkerContext, log, retry_transient,
    session::{AgentSession, Reporter},
};

#[derive(Default, Serialize)]
pub struct Tally {
    pub passed: usize,
    pub rejected: usize,
    pub returned: usize,
    pub referred: usize,
}

pub struct JudgeContext {
    pub worker: WorkerContext,
    pub client: Client,
    pub reviewer: Option<Reviewer>,
    pub secrets: Secrets,
    pub reporter: Reporter,
    pub tally: RefCell<Tally>,
    pub flaky_checks: RefCell<BTreeSet<String>>,
    /// The commands that a merged commit has passed.
    pub proven_checks: RefCell<BTreeSet<String>>,
    /// Tells the queue that a candidate has changed what may be stacked on it.
    pub candidate_changed: Notify,
    run: RunId,
    slots: RefCell<Vec<Rc<Slot>>>,
    has_used_slots: Cell<bool>,
    queue_lock: RefCell<Option<File>>,
}

impl JudgeContext {
    pub fn new(worker: WorkerContext, opinion: Option<Opinion>, session: &AgentSession) -> Self {
        let role = worker.role.clone().filter(|role| role.constraints.terms.isolated);
        Self {
            worker,
            client: session.client.clone(),
            reviewer: role.map(|role| Reviewer { opinion, role }),
            secrets: Secrets::new(&session.token.reveal()),
            reporter: session.reporter.clone(),
            tally: RefCell::default(),
            flaky_checks: RefCell::default(),
            proven_checks: RefCell::default(),
            candidate_changed: Notify::new(),
            run: session.run.clone(),
            slots: RefCell::default(),
            has_used_slots: Cell::new(false),
            queue_lock: RefCell::default(),
        }
    }

    pub fn name(&self) -> &Name {
        self.client.me()
    }

    pub fn project(&self) -> &Project {
        &self.worker.project
    }

    pub fn log(&self, text: impl std::fmt::Display) {
        log(self.name(), text);
    }

    /// Repeats a request for as long as the bus is away. It is for those that only read, or are safe to repeat.
    pub async fn call<V: Verb>(&self, request: &V) -> Result<V::Reply, Refusal> {
        retry_transient(async || self.client.call(request).await).await
    }

    /// A slot that no candidate has. A further one is made only when they are all in use.
    pub async fn free_slot(&self) -> Result<Rc<Slot>> {
        self.has_used_slots.set(true);
        self.slots.borrow_mut().retain(|slot| slot.is_intact());
        let free = self.slots.borrow().iter().find(|slot| Rc::strong_count(slot) == 1).cloned();
        if let Some(free) = free {
            return Ok(free);
        }
        let new = Rc::new(Slot::claim(self.project(), self.name()).await?);
        self.slots.borrow_mut().push(new.clone());
        Ok(new)
    }

    /// For when there is no candidate: sees the slots' processes ended, and lets go of their commits.
    pub async fn let_slots_rest(&self) {
        if self.has_used_slots.take() {
            let slots = self.slots.borrow().clone();
            for slot in slots {
                if let Err(error) = slot.paths.wait_until_idle().await {
                    self.log(format!("{error:#}"));
                }
                slot.unpin().await;
            }
        }
    }

    /// Whether this judge runs the queue. Two that did would only void each other's checks, so the others stand by until
    /// the first exits or goes silent. Nothing else rests on this: the ledger refuses a merge made on an old head.
    pub async fn leads_queue(&self) -> Result<bool> {
        if self.queue_lock.borrow().is_some() {
            return Ok(true);
        }
        let path = self.project().common.join("crewbus/queue.lock");
        if let Some(mut lock) = try_lock(&path)? {
            lock.set_len(0)?;
            lock.write_all(format!("{} {}", self.name(), self.run).as_bytes())?;
            self.queue_lock.replace(Some(lock));
            return Ok(true);
        }
        let text = std::fs::read_to_string(path)?;
        let Some((name, run)) = text.split_once(' ') else { return Ok(false) };
        let other = self.call(&status::Show { agent_id: name.to_owned() }).await;
        Ok(!other.is_ok_and(|other| other.agent.is_present() && other.agent.run.as_str() == run))
    }
}
