//! Importing assumptions with their history.
//!
//! An imported failure is only history. It holds no task and raises no question until someone reports it again.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Refusal,
    delegation::Imported,
    memory::{Assumption, AssumptionState, Event, Import, ImportedAssumption},
};
use crewbus_replica::Reply;

use super::draft::{assumption_from_request, new_evidence};
use crate::{
    Context, Decided,
    state::{Memory, add_evidence, stale_at},
};

impl Memory {
    /// Skips the ids that exist already. A refusal discards the events, so an import is never partly done.
    pub(crate) fn import_assumptions(&self, request: &Import, cx: &mut Context) -> Decided {
        let mut seen_ids = BTreeSet::new();
        let mut counts = Imported::default();
        for entry in &request.assumptions {
            let id = &entry.assumption.id;
            if !seen_ids.insert(id) {
                return Err(Refusal::invalid("id", format!("{id} appears twice")));
            }
            if self.assumptions.contains_key(id) {
                counts.skipped += 1;
                continue;
            }
            let assumption = assumption_with_history(entry, cx);
            cx.record(Event::AssumptionRecorded { assumption: Box::new(assumption) });
            counts.imported += 1;
        }

        self.require_room_for_assumptions(counts.imported)?;
        Reply::success(&counts).into()
    }
}

/// The assumption in the state that its evidence has led to by now.
fn assumption_with_history(entry: &ImportedAssumption, cx: &Context) -> Assumption {
    let now = cx.now.wall;
    let mut assumption = Assumption {
        source: entry.source.clone(),
        confidence: entry.confidence,
        created_at: entry.created_at.unwrap_or(now),
        ..assumption_from_request(&entry.assumption, cx)
    };

    for imported in &entry.evidence {
        let mut evidence = new_evidence(imported.basis, imported.holds, &imported.text, cx);
        // A date in the future would keep the assumption fresh for too long.
        evidence.at = now.min(imported.at);
        add_evidence(&mut assumption, &evidence);
    }
    if stale_at(&assumption).is_some_and(|at| at <= now) {
        assumption.state = AssumptionState::Stale;
    }
    assumption
}
