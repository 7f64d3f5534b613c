//! The gate: what happens to a version when a run of its evals ends.

use crewbus_protocol::{
    Refusal,
    prompts::{Event, Gate, ReportReplayGate, Stage, VersionRef},
};
use crewbus_replica::{Context, Outcome};

use crate::{
    query::history_reply,
    stages::move_to_stage,
    state::{Library, VersionEntry},
};

impl Library {
    pub(crate) fn report_replay(
        &self,
        request: &ReportReplayGate,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        let ReportReplayGate { prompt, file, passed, summary } = request;
        if self.find(prompt)?.version.eval_suite.as_ref() != Some(file) {
            return Err(Refusal::invalid("file", format!("it is not the eval_suite of {prompt}")));
        }
        let gate = Gate { run_id: 0, passed: *passed, summary: summary.clone(), file: Some(file.clone()) };
        self.on_gate_result(prompt, gate, cx);
        history_reply(&prompt.prompt_id).into()
    }

    /// Records the result of a run. A version that was waiting for it is then blocked, or starts to be served.
    pub(crate) fn on_gate_result(&self, tested: &VersionRef, gate: Gate, cx: &mut Context<Self>) {
        // A run can name a version that does not exist, and there is nobody to refuse.
        let Ok(entry) = self.find(tested) else { return };
        let required_suite = &entry.version.eval_suite;
        if required_suite.is_some() && *required_suite != gate.file {
            return;
        }

        let prompt_id = tested.prompt_id.clone();
        cx.record(Event::PromptGated { prompt_id, version: tested.version, gate: gate.clone() });

        let newer_has_been_served = self.newer_versions(entry).any(|newer| newer.version.deployed_at.is_some());
        if !entry.awaits_gate() || newer_has_been_served {
            return;
        }
        if !gate.passed {
            move_to_stage(entry, Stage::Blocked, &gate.summary, cx);
            return;
        }
        if let Some(base) = self.bases(entry).find(|base| blocks_dependents(base)) {
            let reason = format!("its base {} is {}", base.reference(), base.stage());
            move_to_stage(entry, Stage::Blocked, &reason, cx);
            return;
        }

        self.make_tested_bases_live(entry, cx);
        // A version can share the calls only if there is a live one to take the rest.
        if entry.version.share.is_some() && self.latest_in_stage(&tested.prompt_id, Stage::Live).is_some() {
            self.make_candidate(entry, &gate.summary, cx);
        } else {
            self.make_live(entry, &gate.summary, cx);
        }
    }

    /// Makes live each base that was tested through `passed`, unless a newer version of that base is being served.
    fn make_tested_bases_live(&self, passed: &VersionEntry, cx: &mut Context<Self>) {
        for base in self.bases(passed) {
            if is_tested_through_dependents(base) && !self.newer_versions(base).any(VersionEntry::is_served) {
                let reason = format!("{}, which is built on it, passed", passed.reference());
                self.make_live(base, &reason, cx);
            }
        }
    }
}

/// A staged base that has no evals of its own passes when a version that is built on it does.
fn is_tested_through_dependents(base: &VersionEntry) -> bool {
    base.stage() == Stage::Staged && base.version.eval_suite.is_none()
}

/// Whether the base keeps the versions that are built on it from being served, even if their own evals pass.
fn blocks_dependents(base: &VersionEntry) -> bool {
    match base.stage() {
        Stage::Staged => !is_tested_through_dependents(base),
        Stage::Blocked | Stage::RolledBack => true,
        Stage::Candidate | Stage::Live | Stage::Superseded => false,
    }
}
