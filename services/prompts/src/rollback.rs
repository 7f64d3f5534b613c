//! Stops serving a version and all that is built on it, and restores earlier versions in their place.

use crewbus_protocol::{
    Code, Label, Refusal, ServiceName,
    delegation::ReportPromptRollback,
    escalation::{Action, Choice, EscalationType, Situation},
    prompts::{RollBack, Stage, VersionRef},
    service_message::Caller,
};
use crewbus_replica::{Context, Outcome};

use crate::{
    query::history_reply,
    stages::move_to_stage,
    state::{Library, VersionEntry},
};

impl Library {
    /// Rolls back the version that the Chief names, or else the newest one that is being served.
    pub(crate) fn roll_back_on_request(
        &self,
        request: &RollBack,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        let id = &request.prompt_id;
        let mut served = self.versions(id)?.iter().filter(|entry| entry.is_served());
        let Some(entry) = served.rfind(|entry| request.version.is_none_or(|number| number == entry.number())) else {
            let message = format!("no such version of {id} is being served; see `crewbus prompt history {id}`");
            return Err(Code::NotFound.because(message));
        };

        self.roll_back(&entry.reference(), "the Chief rolled it back", cx);
        history_reply(id).into()
    }

    /// Rolls back `target`, and every served version that has it as a base. Returns the version of `target`'s own
    /// prompt that is live afterwards.
    pub(crate) fn roll_back(&self, target: &VersionRef, reason: &str, cx: &mut Context<Self>) -> Option<VersionRef> {
        let reason_for_dependents = format!("its base {target} was");
        let mut now_live = None;
        for (prompt_id, entries) in &self.prompts {
            let is_target_prompt = *prompt_id == target.prompt_id;
            let reason = if is_target_prompt { reason } else { &reason_for_dependents };
            for entry in entries {
                if entry.is_served() && self.has_layer(entry, target) {
                    move_to_stage(entry, Stage::RolledBack, reason, cx);
                    resume_its_workers(entry.reference(), cx);
                }
            }

            let live = self.restore_if_needed(prompt_id, target, cx);
            if is_target_prompt {
                now_live = live.map(VersionEntry::reference);
            }
        }
        now_live
    }

    /// If the prompt's live version is being rolled back with `target`, makes the latest usable earlier one live.
    /// Returns the version that is live afterwards.
    fn restore_if_needed(
        &self,
        prompt_id: &Label,
        target: &VersionRef,
        cx: &mut Context<Self>,
    ) -> Option<&VersionEntry> {
        let live = self.latest_in_stage(prompt_id, Stage::Live)?;
        if !self.has_layer(live, target) {
            return Some(live);
        }

        let restored = self.prompts[prompt_id].iter().rfind(|entry| self.can_restore(entry, target))?;
        move_to_stage(restored, Stage::Live, &format!("{target} was rolled back"), cx);
        Some(restored)
    }

    /// Whether another version of the same prompt would be served if this one were rolled back.
    pub(crate) fn has_replacement(&self, entry: &VersionEntry) -> bool {
        let target = entry.reference();
        let mut versions = self.prompts[entry.prompt_id()].iter();
        entry.stage() == Stage::Candidate || versions.any(|other| self.can_restore(other, &target))
    }

    /// Whether the version was once live, and is built on nothing that has been rolled back. `target` is tested
    /// separately, because its rollback has not been applied yet.
    fn can_restore(&self, entry: &VersionEntry, target: &VersionRef) -> bool {
        entry.stage() == Stage::Superseded
            && !self.has_layer(entry, target)
            && self.bases(entry).all(|base| base.stage() != Stage::RolledBack)
    }

    /// Whether `entry` is the version `wanted`, or is built on it.
    fn has_layer(&self, entry: &VersionEntry, wanted: &VersionRef) -> bool {
        self.layers(entry).any(|layer| layer.reference() == *wanted)
    }
}

/// A worker that was paused for failing with a version that is now rolled back can go on with the earlier one.
pub fn resume_its_workers(prompt: VersionRef, cx: &mut Context<Library>) {
    cx.forward(Caller::new(ServiceName::Prompts.sender_name()), &ReportPromptRollback { prompt });
}

/// Tells the Chief about an automatic rollback. `now_live` is the version that is served instead, if there is one.
pub fn raise_rollback_alarm(
    rolled_back: &VersionRef,
    reason: &str,
    now_live: Option<VersionRef>,
    cx: &mut Context<Library>,
) {
    let summary = format!("The prompt {rolled_back} was rolled back, because {reason}.");
    let impact = match &now_live {
        Some(live) => format!("{live} serves in its place."),
        None => "It has no earlier version, so calls that use it are refused.".to_owned(),
    };
    let situation = Situation { summary, impact, ..Situation::default() };
    cx.raise_alarm(&rolled_back.to_string(), EscalationType::RepeatedFailure, situation, alarm_options(now_live));
}

/// Tells the Chief about a version that does badly on tasks, and that stays live because it has no replacement.
pub fn raise_poor_results_alarm(version: &VersionRef, reason: &str, cx: &mut Context<Library>) {
    let summary = format!("The prompt {version} is doing badly on tasks: {reason}.");
    let impact = "It has no earlier version, so workers still get it.".to_owned();
    let keep = Choice::new("keep", "Go on with it", "Deploy a new version when you have a better one");
    let roll_back = Choice::new("drop", "Roll it back", "Workers go on without it, and calls that name it are refused")
        .with_actions([Action::RollBack { prompt_id: version.prompt_id.clone(), version: version.version }]);
    let situation = Situation { summary, impact, ..Situation::default() };
    cx.raise_alarm(&format!("{version} on tasks"), EscalationType::RepeatedFailure, situation, vec![keep, roll_back]);
}

fn alarm_options(now_live: Option<VersionRef>) -> Vec<Choice> {
    let Some(live) = now_live else {
        return vec![
            Choice::new("mend", "Deploy a new version", "Until it passes, its calls are refused"),
            Choice::new("leave", "Do without this prompt", "Its agents must stop naming it"),
        ];
    };

    let keep = Choice::new("keep", format!("Go on with {live}"), "Deploy a new version when it is mended");
    let roll_back_further =
        Choice::new("further", format!("Roll back {live} too"), "With no earlier version, its calls are refused")
            .with_actions([Action::RollBack { prompt_id: live.prompt_id, version: live.version }]);
    vec![keep, roll_back_further]
}
