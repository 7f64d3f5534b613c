//! With no sandbox, a harness may do only what is listed. A denial sets its task aside until the Chief answers.
//!
//! What the Chief has allowed is read back from the words of the option that they chose. So it is exactly what they
//! were shown, and it reaches whichever worker makes the next attempt.

use anyhow::Result;
use crewbus_harness::Permission;
use crewbus_protocol::{
    escalation::{Action, Choice, EscalationToChiefAgentic, EscalationType, Situation},
    shorten,
};
use crewbus_repo::sandbox_settings::Purpose;

use super::{Attempt, AttemptOutcome, process::Ending};

const ALLOW: &str = "allow";
const ALLOW_HEADING: &str = "Allow it and go on";
const REFUSE: &str = "refuse";
const REFUSE_HEADING: &str = "Go on without it";
/// A longer call is not put to the Chief, who could not be expected to read it.
const LONGEST_CALL_BYTES: usize = 1_000;

impl Attempt<'_> {
    fn decided(&self, label: &str, heading: &str) -> Vec<Permission> {
        let answers = self.task.decisions.iter().filter(|answer| answer.label == label);
        let lines = answers.filter_map(|answer| answer.description.strip_prefix(heading)).flat_map(str::lines);
        lines.filter_map(|line| line.parse().ok()).collect()
    }

    pub(super) fn allowed_by_chief(&self) -> Vec<Permission> {
        self.decided(ALLOW, ALLOW_HEADING)
    }

    /// `None` if the work is to be submitted all the same: models often find another way.
    pub(super) async fn meet_denial(
        &mut self,
        calls: Vec<Permission>,
        has_finished: bool,
    ) -> Result<Option<AttemptOutcome>> {
        let work = self.save_unfinished_work().await?;
        if let (Some(commit), Some(check), true) = (&work, self.check(), has_finished) {
            self.slot.reset(commit, &self.config).await?;
            self.slot.provide_git(&self.config).await?;
            let report = self.run_script("the check", &check, Purpose::Check).await?;
            match report.ending {
                Ending::Exited(status) if status.success() => return Ok(None),
                Ending::Exited(_) | Ending::TimedOut(_) => {}
                Ending::Lost(_) | Ending::Stopped(_) => return self.conclude(report, None).await.map(Some),
            }
        }
        let describe = |call: &Permission| self.sink.secrets.redact(&call.to_string());
        let answered = [self.allowed_by_chief(), self.decided(REFUSE, REFUSE_HEADING)].concat();
        let new = calls.iter().filter(|call| !answered.contains(call)).map(describe);
        let new: Vec<_> = new.filter(|call| call.len() <= LONGEST_CALL_BYTES).collect();
        if new.is_empty() {
            let all: Vec<_> = calls.iter().map(|call| shorten(&describe(call), 200)).collect();
            return self.fail(format!("it was denied a permission\n{}", all.join("\n")), work).await.map(Some);
        }
        let question = self.question(&new);
        self.give_up(&question, "it was denied a permission, so the Chief is asked", AttemptOutcome::Ended)
            .await
            .map(Some)
    }

    fn question(&self, calls: &[String]) -> EscalationToChiefAgentic {
        let id = &self.task.id;
        let listed = calls.join("\n");
        let situation = Situation {
            summary: format!("{id} was denied a permission: {}", shorten(&calls[0], 120)),
            impact: format!(
                "{id} ({}) waits for you. Its worker goes on with other tasks.",
                shorten(&self.task.title, 80)
            ),
            root_cause: Some(
                "The sandbox is off, so a harness may run only the check, everyday commands and those under `allow`."
                    .to_owned(),
            ),
            ..Situation::default()
        };
        let options = vec![
            Choice::new(ALLOW, format!("{ALLOW_HEADING}\n{listed}"), "It runs with no sandbox, in this task only"),
            Choice::new(REFUSE, format!("{REFUSE_HEADING}\n{listed}"), "The agent has to find another way"),
            Choice::new("cancel", "Do without the task", "What waits for it goes too")
                .doing([Action::Cancel { task_id: id.clone() }]),
        ];
        let kind = EscalationType::IrreversibleActionApproval;
        let me = self.session.name().clone();
        let question =
            EscalationToChiefAgentic::new(uuid::Uuid::new_v4(), chrono::Utc::now(), me, kind, situation, options);
        // The topic keeps it from being pooled with a question that is worded alike and allows something else.
        let topic = Some(format!("permission {}", crewbus_protocol::sha256(format!("{id} {listed}"))));
        EscalationToChiefAgentic { task_id: Some(id.clone()), topic, ..question }
    }
}
