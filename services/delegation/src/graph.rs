//! Keeps the graph of who waits for whom free of cycles.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{Code, Refusal, TaskId};

use crate::Tasks;

/// A long cycle is cut to this many ids in the message.
const SHOWN: usize = 20;

impl Tasks {
    /// Refuses `edges`, from each task to those that it would wait for, if they close a cycle.
    pub(crate) fn refuse_cycle(&self, edges: &BTreeMap<TaskId, BTreeSet<TaskId>>) -> Result<(), Refusal> {
        let blockers = |id: &TaskId| {
            let existing = self.live.get(id).map(|entry| &entry.task.waits_for);
            existing.into_iter().chain(edges.get(id)).flatten()
        };
        // Depth first without recursion, since a chain may be as long as the graph is large.
        let mut on_path: BTreeMap<&TaskId, bool> = BTreeMap::new();
        for start in edges.keys() {
            if on_path.contains_key(start) {
                continue;
            }
            on_path.insert(start, true);
            let mut path = vec![(start, blockers(start))];
            while let Some((id, rest)) = path.last_mut() {
                match rest.next().map(|next| (next, on_path.get(next))) {
                    None => {
                        on_path.insert(id, false);
                        path.pop();
                    }
                    Some((next, None)) => {
                        on_path.insert(next, true);
                        path.push((next, blockers(next)));
                    }
                    Some((next, Some(true))) => {
                        let ids = path.iter().map(|(id, _)| *id).skip_while(|id| *id != next);
                        return Err(refusal(ids.take(SHOWN).chain([next]).map(TaskId::as_str).collect()));
                    }
                    Some((_, Some(false))) => {}
                }
            }
        }
        Ok(())
    }
}

fn refusal(cycle: Vec<&str>) -> Refusal {
    let message = format!(
        "these tasks would wait for each other for ever: {}; drop one of the links (a parent waits for its children)",
        cycle.join(" → ")
    );
    Code::DelegationCycle.because(message).with("cycle", cycle)
}
