//! What all of a judge's trials share.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    fs::File,
    io::Write,
    rc::Rc,
    sync::{Arc, atomic::AtomicBool},
};

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{Name, Refusal, RunId, Verb, status};
use serde::Serialize;
use tokio::sync::Notify;

use super::review::Reviewer;
use crate::{
    home::try_lock,
    project::worktree::Worktree,
    wrapper::{capture::Secrets, persist, presence::Presence, say, work::Bench},
};

#[derive(Default, Serialize)]
pub struct Tally {
    pub passed: usize,
    pub rejected: usize,
    pub returned: usize,
    pub referred: usize,
}

pub struct Court {
    pub bench: Bench,
    pub client: Client,
    pub reviewer: Option<Reviewer>,
    pub secrets: Secrets,
    pub busy: Arc<AtomicBool>,
    pub tally: RefCell<Tally>,
    /// The checks that are known to be flaky, and those that a merged commit has passed.
    pub flaky: RefCell<BTreeSet<String>>,
    pub proven: RefCell<BTreeSet<String>>,
    /// Tells the queue that a trial has changed what may be stacked on it.
    pub stirred: Notify,
    run: RunId,
    slots: RefCell<Vec<Rc<Worktree>>>,
    chair: RefCell<Option<File>>,
}

impl Court {
    pub fn new(bench: Bench, opinion: Option<super::Opinion>, presence: &Presence) -> Self {
        let role = bench.role.clone().filter(|role| role.constraints.terms.isolated);
        let (tally, flaky, proven, stirred, slots, chair) = Default::default();
        Self {
            bench,
            client: presence.client.clone(),
            reviewer: role.map(|role| Reviewer { opinion, role }),
            secrets: Secrets::new(&presence.token.reveal()),
            busy: presence.busy_flag(),
            run: presence.run.clone(),
            tally,
            flaky,
            proven,
            stirred,
            slots,
            chair,
        }
    }

    pub fn name(&self) -> &Name {
        self.client.me()
    }

    pub fn say(&self, text: impl std::fmt::Display) {
        say(self.name(), text);
    }

    /// Repeats a request for as long as the bus is away. It is for those that only read, or are safe to repeat.
    pub async fn call<V: Verb>(&self, request: &V) -> Result<V::Reply, Refusal> {
        persist(async || self.client.call(request).await).await
    }

    /// A worktree that no trial has. A further one is made only when they are all in use.
    pub fn free_slot(&self) -> Result<Rc<Worktree>> {
        let mut slots = self.slots.borrow_mut();
        if let Some(free) = slots.iter().find(|slot| Rc::strong_count(slot) == 1) {
            return Ok(free.clone());
        }
        slots.push(Rc::new(Worktree::claim(&self.bench.project, self.name())?));
        Ok(slots[slots.len() - 1].clone())
    }

    /// Whether this judge runs the queue. Two that did would only void each other's checks, so the others stand by until
    /// the first exits or goes silent. Nothing else rests on this: the ledger refuses a merge made on an old head.
    pub async fn presides(&self) -> Result<bool> {
        if self.chair.borrow().is_some() {
            return Ok(true);
        }
        let path = self.bench.project.common.join("crewbus/queue.lock");
        if let Some(mut chair) = try_lock(&path)? {
            chair.set_len(0)?;
            chair.write_all(format!("{} {}", self.name(), self.run).as_bytes())?;
            self.chair.replace(Some(chair));
            return Ok(true);
        }
        let text = std::fs::read_to_string(path)?;
        let Some((name, run)) = text.split_once(' ') else { return Ok(false) };
        let other = self.call(&status::Show { agent_id: name.to_owned() }).await;
        Ok(!other.is_ok_and(|other| other.agent.is_present() && other.agent.run.as_str() == run))
    }
}
