//! Handles a harness that was denied a permission. With no sandbox, a harness may do only what is on its list, and a
//! denial blocks its task until the Chief answers.
//!
//! What the Chief has allowed is parsed from the text of the option that they chose. So it is exactly what they were
//! shown, and it reaches whichever worker makes the next attempt.

use anyhow::Result;
use chrono::Utc;
use crewbus_harness::Permission;
use crewbus_protocol::{
    escalation::{Action, Choice, EscalationToChiefAgentic, EscalationType, Situation},
    sha256, shorten,
    task::Commit,
};
use crewbus_repo::sandbox_settings::Purpose;
use uuid::Uuid;

use super::{Attempt, Step};
use crate::{attempt::AttemptResult, executor::RunEnd};

/// An option of the escalation. Its description is the heading, and then one permission on each line.
struct PermissionOption {
    label: &'static str,
    heading: &'static str,
}

// Decisions in the ledger are parsed by these texts, so they must not change.
const ALLOW: PermissionOption = PermissionOption { label: "allow", heading: "Allow it and go on" };
const REFUSE: PermissionOption = PermissionOption { label: "refuse", heading: "Go on without it" };
/// The Chief is not asked about a longer permission, because nobody could be expected to read it.
const MAX_PERMISSION_BYTES: usize = 1_000;

impl Attempt<'_> {
    /// The permissions that the Chief has allowed for this task.
    pub(super) fn granted_permissions(&self) -> Vec<Permission> {
        self.permissions_decided_with(&ALLOW)
    }

    fn permissions_decided_with(&self, option: &PermissionOption) -> Vec<Permission> {
        let mut permissions = Vec::new();
        for decision in &self.task.decisions {
            if decision.label == option.label
                && let Some(list) = decision.description.strip_prefix(option.heading)
            {
                permissions.extend(list.lines().filter_map(|text| text.parse::<Permission>().ok()));
            }
        }
        permissions
    }

    /// Models often find another way after a denial. So the attempt continues if the agent finished and its work passes
    /// the check.
    pub(super) async fn handle_denial(&mut self, denied: &[Permission], agent_end: &RunEnd) -> Result<Step> {
        let work = self.save_unfinished_work().await?;
        if agent_end.is_success()
            && let Some(commit) = &work
            && let Some(check) = self.check()
        {
            self.slot.reset(commit, &self.config).await?;
            self.slot.prepare_agent_git(&self.config).await?;
            let report = self.run_script("the check", &check, Purpose::Check).await?;
            match report.end {
                RunEnd::Exited(status) if status.success() => return Ok(Step::Continue(())),
                RunEnd::Exited(_) | RunEnd::TimedOut(_) => {}
                RunEnd::ClaimLost(_) | RunEnd::Stopped(_) => {
                    return Ok(Step::Break(self.finish_unsuccessful(report).await?));
                }
            }
        }
        Ok(Step::Break(self.escalate_or_fail(denied, work).await?))
    }

    /// Asks the Chief about the permissions that they have not decided on yet. If there are none, the attempt fails.
    async fn escalate_or_fail(&mut self, denied: &[Permission], work: Option<Commit>) -> Result<AttemptResult> {
        let mut decided = self.permissions_decided_with(&ALLOW);
        decided.extend(self.permissions_decided_with(&REFUSE));

        let mut all_denied = Vec::new();
        let mut to_ask = Vec::new();
        for permission in denied {
            let text = self.link.sink.secrets.redact(&permission.to_string());
            all_denied.push(shorten(&text, 200));
            if !decided.contains(permission) && text.len() <= MAX_PERMISSION_BYTES {
                to_ask.push(text);
            }
        }

        if to_ask.is_empty() {
            return self.fail(format!("it was denied a permission\n{}", all_denied.join("\n")), work).await;
        }
        let escalation = self.permission_escalation(&to_ask);
        let reason = "it was denied a permission, so the Chief is asked";
        self.finish_with(&escalation, reason, AttemptResult::Interrupted).await
    }

    fn permission_escalation(&self, permissions: &[String]) -> EscalationToChiefAgentic {
        let id = &self.task.id;
        let title = shorten(&self.task.title, 80);
        let list = permissions.join("\n");
        let root_cause =
            "The sandbox is off, so a harness may run only the check, everyday commands and those under `allow`.";
        let situation = Situation {
            summary: format!("{id} was denied a permission: {}", shorten(&permissions[0], 120)),
            impact: format!("{id} ({title}) waits for you. Its worker goes on with other tasks."),
            root_cause: Some(root_cause.to_owned()),
            ..Situation::default()
        };
        let options = vec![
            Choice::new(
                ALLOW.label,
                format!("{}\n{list}", ALLOW.heading),
                "It runs with no sandbox, in this task only",
            ),
            Choice::new(REFUSE.label, format!("{}\n{list}", REFUSE.heading), "The agent has to find another way"),
            Choice::new("cancel", "Do without the task", "What waits for it goes too")
                .with_actions([Action::Cancel { task_id: id.clone() }]),
        ];

        let worker = self.link.session.name().clone();
        let kind = EscalationType::IrreversibleActionApproval;
        let escalation = EscalationToChiefAgentic::new(Uuid::new_v4(), Utc::now(), worker, kind, situation, options);
        // The topic keeps it from being pooled with an escalation that is worded alike but allows something else.
        let topic = format!("permission {}", sha256(format!("{id} {list}")));
        EscalationToChiefAgentic { task_id: Some(id.clone()), topic: Some(topic), ..escalation }
    }
}
