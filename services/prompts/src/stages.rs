//! Moves versions from one stage to another.

use crewbus_protocol::{
    Code, Label, Refusal,
    prompts::{Event, Stage},
};
use crewbus_replica::{Context, Outcome};

use crate::{
    query::history_reply,
    state::{Library, VersionEntry},
};

pub fn move_to_stage(entry: &VersionEntry, stage: Stage, reason: &str, cx: &mut Context<Library>) {
    let prompt_id = entry.prompt_id().clone();
    cx.record(Event::PromptMoved { prompt_id, version: entry.number(), stage, reason: reason.to_owned() });
}

impl Library {
    /// Makes a prompt's candidate live at the Chief's request.
    pub(crate) fn promote(&self, prompt_id: &Label, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        // An unknown prompt gets `not_found`, rather than the refusal below.
        self.versions(prompt_id)?;
        let Some(candidate) = self.latest_in_stage(prompt_id, Stage::Candidate) else {
            let message = format!("{prompt_id} has no candidate; only a version that has passed its evals is promoted");
            return Err(Code::GateFailed.because(message));
        };

        self.make_live(candidate, "the Chief promoted it", cx);
        history_reply(prompt_id).into()
    }

    /// Makes a version live, and stops serving the prompt's older versions.
    pub(crate) fn make_live(&self, entry: &VersionEntry, reason: &str, cx: &mut Context<Self>) {
        for other in &self.prompts[entry.prompt_id()] {
            if other.number() < entry.number() && other.is_served() {
                // A rollback restores a superseded version, so a candidate that was never live must not become one.
                let stage = if other.stage() == Stage::Live { Stage::Superseded } else { Stage::Blocked };
                move_to_stage(other, stage, &format!("{} took its place", entry.reference()), cx);
            }
        }
        move_to_stage(entry, Stage::Live, reason, cx);
    }

    /// Makes a version the candidate, in place of the prompt's current one.
    pub(crate) fn make_candidate(&self, entry: &VersionEntry, reason: &str, cx: &mut Context<Self>) {
        if let Some(previous) = self.latest_in_stage(entry.prompt_id(), Stage::Candidate) {
            let replaced_reason = format!("{} took its place as the candidate", entry.reference());
            move_to_stage(previous, Stage::Blocked, &replaced_reason, cx);
        }
        move_to_stage(entry, Stage::Candidate, reason, cx);
    }
}
