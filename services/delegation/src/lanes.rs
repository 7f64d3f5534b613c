//! Ready tasks in order of urgency, arranged so that a claim does not look at each one that waits for a file.
//!
//! A task that had to stand back is filed behind the resource that was in its way. Only the most urgent task behind
//! each resource stands in the front line, and while that resource is taken it stands for them all.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, btree_map},
    iter::Peekable,
    ops::Bound,
};

use crewbus_protocol::{Capability, Name, Priority, Repository, Resource, TaskId, definition::Scope};
use serde::{Deserialize, Serialize};

/// Ready tasks that the same workers may take.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lane {
    pub to: Option<Name>,
    pub repository: Option<Repository>,
    pub needs: Vec<Capability>,
    pub scope: Option<Scope>,
    pub names_files: bool,
}

/// The most urgent sorts first, then the one that begins the longest chain, and then the oldest.
pub(crate) type Urgency = (Reverse<Priority>, Reverse<u64>, u64);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Behind {
    /// One of the task's own files. Whoever has any part of it is in the way.
    Own(Resource),
    /// Something that covers one of its files. Whoever has all of that is in the way.
    Above(Resource),
}

impl Behind {
    /// The wider of the two, which is the one that more tasks will share.
    pub fn of(files: &[Resource], taken: &Resource) -> Option<Self> {
        let own = files.iter().find(|own| own.overlaps(taken))?;
        Some(if taken.covers(own) { Self::Above(taken.clone()) } else { Self::Own(own.clone()) })
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Queue {
    front: BTreeMap<Urgency, TaskId>,
    behind: BTreeMap<Behind, BTreeMap<Urgency, TaskId>>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.front.is_empty()
    }

    pub fn insert(&mut self, urgency: Urgency, id: &TaskId, behind: Option<&Behind>) {
        self.change(behind, |line| _ = line.insert(urgency, id.clone()));
    }

    pub fn remove(&mut self, urgency: Urgency, behind: Option<&Behind>) {
        self.change(behind, |line| _ = line.remove(&urgency));
    }

    fn change(&mut self, behind: Option<&Behind>, change: impl FnOnce(&mut BTreeMap<Urgency, TaskId>)) {
        let Some(behind) = behind else { return change(&mut self.front) };
        let line = self.behind.entry(behind.clone()).or_default();
        line.keys().take(1).for_each(|first| _ = self.front.remove(first));
        change(line);
        match line.first_key_value() {
            Some((first, id)) => _ = self.front.insert(*first, id.clone()),
            None => _ = self.behind.remove(behind),
        }
    }

    pub fn walk(&self) -> Walk<'_> {
        Walk { queue: self, front: self.front.iter().peekable(), called: BTreeMap::new() }
    }
}

/// The front line in order, with whichever others have been called up.
pub(crate) struct Walk<'a> {
    queue: &'a Queue,
    front: Peekable<btree_map::Iter<'a, Urgency, TaskId>>,
    called: BTreeMap<&'a Urgency, &'a TaskId>,
}

impl Walk<'_> {
    /// Includes the task that comes after this one behind the same resource.
    pub fn call_up(&mut self, behind: &Behind, after: Urgency) {
        self.called.extend(self.queue.behind[behind].range((Bound::Excluded(after), Bound::Unbounded)).next());
    }
}

impl<'a> Iterator for Walk<'a> {
    type Item = &'a TaskId;

    fn next(&mut self) -> Option<&'a TaskId> {
        let called = self.called.keys().next();
        let from_front = self.front.next_if(|(urgency, _)| called.is_none_or(|called| urgency < called));
        from_front.or_else(|| self.called.pop_first()).map(|(_, id)| id)
    }
}
