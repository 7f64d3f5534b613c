//! Acts on a version's marks: rolls back one that does badly, and promotes a candidate that does well.

use crewbus_protocol::{
    liveness::DecisionCounts,
    prompts::{Event, Stage, VersionRef},
};
use crewbus_replica::Context;

use crate::{
    rollback::{raise_poor_results_alarm, raise_rollback_alarm, resume_its_workers},
    state::{Library, VersionEntry},
};

/// What has been marked.
#[derive(Clone, Copy, PartialEq)]
pub enum MarkSource {
    /// A model's answer, or another recorded decision.
    Decision,
    /// An attempt at a task.
    Task,
}

impl Library {
    /// Records a change in the counts of the decisions that were made with a version, and of their marks.
    pub(crate) fn on_counts(
        &self,
        used: &VersionRef,
        change: DecisionCounts,
        source: MarkSource,
        cx: &mut Context<Self>,
    ) {
        // A decision can name a version that this service does not keep.
        let Ok(entry) = self.find(used) else { return };
        let caller = cx.caller_name().clone();
        let event = Event::PromptUsed { prompt_id: used.prompt_id.clone(), version: used.version, counts: change };
        cx.record_private(&caller, Vec::new(), event);

        // Attempts that were made before the rollback may go on being rejected, and pause their worker.
        if source == MarkSource::Task && entry.stage() == Stage::RolledBack {
            resume_its_workers(used.clone(), cx);
        }

        let changes_marks = change.accepted != 0 || change.corrected != 0;
        if !entry.is_served() || !changes_marks {
            return;
        }

        let Some(reason) = reason_to_roll_back(entry, &change, cx) else {
            if let Some(reason) = self.reason_to_promote(entry, &change, cx) {
                self.make_live(entry, &reason, cx);
            }
            return;
        };

        // Tasks are also rejected for being hard. That is no reason to leave the workers with no prompt at all.
        if source == MarkSource::Task && !self.has_replacement(entry) {
            let was_doing_well = reason_to_roll_back(entry, &DecisionCounts::default(), cx).is_none();
            if was_doing_well {
                raise_poor_results_alarm(used, &reason, cx);
            }
            return;
        }
        let now_live = self.roll_back(used, &reason, cx);
        raise_rollback_alarm(used, &reason, now_live, cx);
    }

    /// A candidate is promoted once it has enough marks, if over all of them it has done no worse than the live
    /// version. If that has no marks, the candidate's rollback threshold is the accuracy to reach.
    ///
    /// `entry` does not include `change` yet.
    fn reason_to_promote(&self, entry: &VersionEntry, change: &DecisionCounts, cx: &Context<Self>) -> Option<String> {
        if entry.stage() != Stage::Candidate {
            return None;
        }
        let mut results = entry.version.results;
        results += change;

        let live = self.latest_in_stage(entry.prompt_id(), Stage::Live);
        let live_accuracy = live.and_then(|live| live.version.results.accuracy());
        let required_accuracy = live_accuracy.unwrap_or(entry.version.rollback_threshold);

        let has_enough_marks = results.marks() >= cx.crew.thresholds().promote_after.into();
        let is_accurate = results.accuracy().is_some_and(|accuracy| accuracy >= required_accuracy);
        (has_enough_marks && is_accurate).then(|| format!("over {} marks it was no worse", results.marks()))
    }
}

/// A version is rolled back once it has enough marks, if too few of its recent ones are `accepted`.
///
/// `entry` does not include `change` yet.
fn reason_to_roll_back(entry: &VersionEntry, change: &DecisionCounts, cx: &Context<Library>) -> Option<String> {
    let mut marks = entry.recent_marks.clone();
    marks.update(change);
    let count = marks.count();
    let accuracy = marks.accuracy()?;

    let threshold = entry.version.rollback_threshold;
    let has_enough_marks = count >= cx.crew.thresholds().min_samples as usize;
    if has_enough_marks && accuracy < threshold {
        let percent = accuracy * 100.0;
        let threshold_percent = threshold * 100.0;
        return Some(format!("{percent:.0}% of its last {count} marks are accepted, below {threshold_percent:.0}%"));
    }
    None
}
