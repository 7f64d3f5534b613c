//! Which version serves: the gate, the split between two, promotion and rollback.

use crewbus_protocol::{
    Code, Label,
    escalation::{Action, Choice, EscalationType, Situation},
    liveness::DecisionCounts,
    prompts::{Event, Gate, RollBack, Stage, VersionRef},
};

use crate::{
    Cx, Decided, Library,
    library::{Entry, add_mark, history},
};

fn shift(entry: &Entry, stage: Stage, reason: impl Into<String>, cx: Cx) {
    let VersionRef { prompt_id, version } = entry.version.reference();
    cx.record(Event::PromptMoved { prompt_id, version, stage, reason: reason.into() });
}

fn is_serving(entry: &Entry) -> bool {
    matches!(entry.version.stage, Stage::Live | Stage::Candidate)
}

fn alert(fallen: &VersionRef, why: &str, restored: Option<VersionRef>, cx: Cx) {
    let summary = format!("The prompt {fallen} was rolled back, because {why}.");
    let Some(restored) = restored else {
        let impact = "It has no earlier version, so calls that use it are refused.".to_owned();
        let options = vec![
            Choice::new("mend", "Deploy a new version", "Until it passes, its calls are refused"),
            Choice::new("leave", "Do without this prompt", "Its agents must stop naming it"),
        ];
        return cx.raise_alarm(
            &fallen.to_string(),
            EscalationType::RepeatedFailure,
            Situation { summary, impact, ..Situation::default() },
            options,
        );
    };
    let situation = Situation { summary, impact: format!("{restored} serves in its place."), ..Situation::default() };
    let options = vec![
        Choice::new("keep", format!("Go on with {restored}"), "Deploy a new version when it is mended"),
        Choice::new("further", format!("Roll back {restored} too"), "With no earlier version, its calls are refused")
            .with_actions([Action::RollBack { prompt_id: restored.prompt_id, version: restored.version }]),
    ];
    cx.raise_alarm(&fallen.to_string(), EscalationType::RepeatedFailure, situation, options);
}

impl Library {
    /// A candidate gets its share exactly, spread evenly.
    pub(crate) fn serve(&self, id: &Label, cx: Cx) -> Decided {
        let latest = &self.versions(id)?.last().expect("a prompt begins with a version").version;
        let candidate = self.in_stage(id, Stage::Candidate).filter(|candidate| {
            let (calls, share) =
                (cx.memory.entry(id.clone()).or_default(), u64::from(candidate.version.share.unwrap_or(0)));
            *calls += 1;
            *calls * share % 100 < share
        });
        let none = || {
            Code::GateFailed.because(format!(
                "no version of {id} may serve: {} is {}",
                latest.reference(),
                latest.stage
            ))
        };
        self.served(&candidate.or_else(|| self.in_stage(id, Stage::Live)).ok_or_else(none)?.version.reference())
    }

    fn make_live(&self, entry: &Entry, reason: &str, cx: Cx) {
        let (own, all) = (entry.version.reference(), &self.prompts[&entry.version.prompt_id]);
        for other in all.iter().filter(|other| other.version.version < own.version && is_serving(other)) {
            // A rollback restores only what has been live.
            let stage = if other.version.stage == Stage::Live { Stage::Superseded } else { Stage::Blocked };
            shift(other, stage, format!("{own} took its place"), cx);
        }
        shift(entry, Stage::Live, reason, cx);
    }

    pub(crate) fn gate(&self, prompt: &VersionRef, gate: Gate, cx: Cx) {
        let Ok(entry) = self.find(prompt) else { return };
        if entry.version.eval_suite.is_some() && entry.version.eval_suite != gate.file {
            return;
        }
        let (id, passed, summary) = (&prompt.prompt_id, gate.passed, gate.summary.clone());
        cx.record(Event::PromptGated { prompt_id: id.clone(), version: prompt.version, gate });
        let is_overtaken = self.prompts[id]
            .iter()
            .any(|other| other.version.version > prompt.version && other.version.deployed_at.is_some());
        if !matches!(entry.version.stage, Stage::Staged | Stage::Blocked) || is_overtaken {
            return;
        }
        // A base with no evals of its own is tested through those that are built on it.
        let is_untested = |base: &&Entry| base.version.stage == Stage::Staged && base.version.eval_suite.is_none();
        let mut bases = self.layers(entry).skip(1).filter(|base| !is_untested(base));
        match bases.find(|base| matches!(base.version.stage, Stage::Staged | Stage::Blocked | Stage::RolledBack)) {
            _ if !passed => return shift(entry, Stage::Blocked, summary, cx),
            Some(base) => {
                return shift(
                    entry,
                    Stage::Blocked,
                    format!("its base {} is {}", base.version.reference(), base.version.stage),
                    cx,
                );
            }
            None => {}
        }
        for base in self.layers(entry).skip(1).filter(is_untested) {
            let is_newest = self.prompts[&base.version.prompt_id]
                .iter()
                .all(|other| other.version.version <= base.version.version || !is_serving(other));
            if is_newest {
                self.make_live(base, &format!("{prompt}, which is built on it, passed"), cx);
            }
        }
        if entry.version.share.is_none() || self.in_stage(id, Stage::Live).is_none() {
            return self.make_live(entry, &summary, cx);
        }
        self.in_stage(id, Stage::Candidate)
            .into_iter()
            .for_each(|old| shift(old, Stage::Blocked, format!("{prompt} took its place as the candidate"), cx));
        shift(entry, Stage::Candidate, summary, cx);
    }

    /// Also rolls back all that serves with it as a base. Gives the version of its own prompt that serves now.
    fn roll_back(&self, fallen: &VersionRef, why: &str, cx: Cx) -> Option<VersionRef> {
        let has_it = |entry: &Entry| self.layers(entry).any(|layer| layer.version.reference() == *fallen);
        let is_sound =
            |entry: &&Entry| !has_it(entry) && self.layers(entry).all(|layer| layer.version.stage != Stage::RolledBack);
        let mut serving = None;
        for (id, all) in &self.prompts {
            for entry in all.iter().filter(|entry| is_serving(entry) && has_it(entry)) {
                shift(
                    entry,
                    Stage::RolledBack,
                    if *id == fallen.prompt_id { why.to_owned() } else { format!("its base {fallen} was") },
                    cx,
                );
            }
            let mut live = self.in_stage(id, Stage::Live);
            if live.is_some_and(has_it) {
                live = all.iter().filter(is_sound).rfind(|entry| entry.version.stage == Stage::Superseded);
                live.iter().for_each(|earlier| shift(earlier, Stage::Live, format!("{fallen} was rolled back"), cx));
            }
            serving = serving.or(live.filter(|_| *id == fallen.prompt_id).map(|entry| entry.version.reference()));
        }
        serving
    }

    pub(crate) fn weigh(&self, by: &VersionRef, counts: DecisionCounts, cx: Cx) {
        let Ok(entry) = self.find(by) else { return };
        cx.record_private(
            &cx.caller_name().clone(),
            Vec::new(),
            Event::PromptUsed { prompt_id: by.prompt_id.clone(), version: by.version, counts },
        );
        let (mut marks, mut results, limits) = (entry.marks.clone(), entry.version.results, cx.crew.thresholds());
        add_mark(&mut marks, &counts);
        results += &counts;
        let lately = marks.iter().filter(|mark| **mark).count() as f64 / marks.len() as f64;
        if !is_serving(entry) || (counts.accepted, counts.corrected) == (0, 0) {
            return;
        }
        if marks.len() >= limits.min_samples as usize && lately < entry.version.rollback_threshold {
            let why = format!(
                "{:.0}% of its last {} marks are accepted, below {:.0}%",
                lately * 100.0,
                marks.len(),
                entry.version.rollback_threshold * 100.0
            );
            let restored = self.roll_back(by, &why, cx);
            return alert(by, &why, restored, cx);
        }
        let to_beat = self.in_stage(&by.prompt_id, Stage::Live).and_then(|live| live.version.results.accuracy());
        let is_proven = results.marks() >= limits.promote_after.into()
            && results.accuracy() >= to_beat.or(Some(entry.version.rollback_threshold));
        if entry.version.stage == Stage::Candidate && is_proven {
            self.make_live(entry, &format!("over {} marks it was no worse", results.marks()), cx);
        }
    }

    pub(crate) fn promote(&self, id: &Label, cx: Cx) -> Decided {
        self.versions(id)?;
        let none = || {
            Code::GateFailed
                .because(format!("{id} has no candidate; only a version that has passed its evals is promoted"))
        };
        self.make_live(self.in_stage(id, Stage::Candidate).ok_or_else(none)?, "the Chief promoted it", cx);
        history(id)
    }

    pub(crate) fn roll_back_by_hand(&self, RollBack { prompt_id: id, version }: &RollBack, cx: Cx) -> Decided {
        let is_wanted =
            |entry: &&Entry| is_serving(entry) && version.is_none_or(|wanted| wanted == entry.version.version);
        let entry = self.versions(id)?.iter().rfind(is_wanted);
        let entry = entry.ok_or_else(|| {
            Code::NotFound.because(format!("no such version of {id} serves; see `crewbus prompt history {id}`"))
        })?;
        self.roll_back(&entry.version.reference(), "the Chief rolled it back", cx);
        history(id)
    }
}
