//! The slots of one judge. Each merge candidate has one to itself, and they are reused.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use anyhow::Result;
use crewbus_protocol::{Branch, Name, task::Commit};
use crewbus_repo::{Project, slot::Slot};

use crate::log;

pub struct SlotPool {
    project: Project,
    judge: Name,
    /// A slot is in use for as long as anyone else has a reference to it.
    slots: RefCell<Vec<Rc<Slot>>>,
    needs_settling: Cell<bool>,
}

impl SlotPool {
    pub fn new(project: Project, judge: Name) -> Self {
        Self { project, judge, slots: RefCell::default(), needs_settling: Cell::new(false) }
    }

    /// Returns a slot that no candidate has. A new one is claimed only if all are in use.
    pub async fn take_free_slot(&self, base: &Branch) -> Result<Rc<Slot>> {
        self.needs_settling.set(true);
        self.slots.borrow_mut().retain(|slot| slot.is_intact());
        let free_slot = self.slots.borrow().iter().find(|slot| Rc::strong_count(slot) == 1).cloned();
        let slot = match free_slot {
            Some(slot) => slot,
            None => {
                let slot = Rc::new(Slot::claim(&self.project, &self.judge).await?);
                self.slots.borrow_mut().push(slot.clone());
                slot
            }
        };
        slot.use_base(base);
        Ok(slot)
    }

    /// Notes that `commit` has passed, so that what `setup` has made from it may serve other commits.
    pub fn trust_setup_on(&self, commit: &Commit) -> Result<()> {
        self.slots.borrow().iter().filter(|slot| slot.is_intact()).try_for_each(|slot| slot.trust_setup_on(commit))
    }

    /// Waits for the slots' processes to end, and unpins their commits. Call it only when there is no candidate.
    pub async fn settle(&self) {
        if !self.needs_settling.replace(false) {
            return;
        }
        let slots = self.slots.borrow().clone();
        for slot in slots {
            if let Err(error) = slot.paths.wait_until_idle().await {
                log::info(&self.judge, format!("{error:#}"));
            }
            slot.unpin().await;
        }
    }
}
