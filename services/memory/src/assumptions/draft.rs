//! Building new assumptions and evidence, before they are recorded.

use crewbus_protocol::{
    AssumptionId, Code, Refusal, limits,
    memory::{Assume, Assumption, AssumptionState, Basis, DEFAULT_FRESH_MS, Evidence},
    truncate_to_json_bytes,
};

use crate::{Context, state::Memory};

impl Memory {
    pub(super) fn require_room_for_assumptions(&self, new_count: usize) -> Result<(), Refusal> {
        if self.assumptions.len() + new_count > limits::MAX_ASSUMPTIONS {
            let message = format!("a workspace has at most {} assumptions", limits::MAX_ASSUMPTIONS);
            return Err(Code::TooLarge.because(message));
        }
        Ok(())
    }
}

/// An unverified assumption that the caller adds now, with nothing but an id and a claim.
pub(super) fn new_assumption(id: AssumptionId, claim: String, cx: &Context) -> Assumption {
    Assumption {
        id,
        claim,
        state: AssumptionState::Unverified,
        category: None,
        method: None,
        blast_radius: None,
        source: None,
        confidence: None,
        fresh_ms: DEFAULT_FRESH_MS,
        added_by: cx.caller_name().clone(),
        created_at: cx.now.wall,
        verified_at: None,
        evidence: Vec::new(),
        tasks: Vec::new(),
    }
}

/// A new assumption with all that the request says about it.
pub(super) fn assumption_from_request(request: &Assume, cx: &Context) -> Assumption {
    Assumption {
        category: request.category.clone(),
        method: request.method.clone(),
        blast_radius: request.blast_radius.clone(),
        fresh_ms: request.fresh_ms.unwrap_or(DEFAULT_FRESH_MS),
        ..new_assumption(request.id.clone(), request.claim.clone(), cx)
    }
}

/// Evidence that the caller gives now. `holds` says whether it supports the assumption.
pub(super) fn new_evidence(basis: Basis, holds: bool, text: &str, cx: &Context) -> Evidence {
    Evidence {
        basis,
        holds,
        text: truncate_to_json_bytes(text, limits::MAX_TASK_TEXT_BYTES),
        by: cx.caller_name().clone(),
        at: cx.now.wall,
    }
}
