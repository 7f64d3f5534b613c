//! The opinion of a judge's own command or model, once the deterministic checks have passed.
//!
//! The command gets a copy of the merged files, the change and the criteria. It gets no history, no token and no
//! author's words, and whatever it writes is thrown away.

use std::{ffi::OsString, time::Duration};

use anyhow::Result;
use crewbus_exec::{Capture, Exit, OutputSink};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name, Refusal, clip,
    delegation::Examine,
    escalation::{Action, Choice, EscalationToChiefAgentic, EscalationType, Situation},
    eval::Latest,
    limits,
    role::AgentTask,
    runner::{Ask, LONGEST_TIMEOUT_MS},
    secret, shorten,
    task::{Commit, Task},
};
use crewbus_repo::sandbox_settings::Purpose;

use super::candidate::{Finding, MergeCandidate};
use crate::{brief, executor::access_for, first_line};

const DIFF_BYTES: usize = 256 * limits::KIB;
/// For a role that names no limits of its own.
const ITERATIONS: u32 = 3;
const LONGEST_REVIEW: Duration = Duration::from_secs(2 * 3_600);

pub enum Opinion {
    Command(Vec<OsString>),
    /// A provider.
    Model(String),
}

pub struct Reviewer {
    /// Without one, the deterministic checks alone decide.
    pub opinion: Option<Opinion>,
    pub role: AgentTask,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Pass,
    Fail,
    Spec,
}

struct Review {
    verdict: Option<Verdict>,
    said: String,
    /// What a command wrote to its standard error.
    remarks: String,
}

/// Only the last line counts, so that a verdict which the change or the brief quotes is not taken for one.
fn verdict(output: &str) -> Option<Verdict> {
    let last = output.lines().rfind(|line| !line.trim().is_empty())?.to_lowercase();
    match last.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
        ["verdict", "pass"] => Some(Verdict::Pass),
        ["verdict", "fail"] => Some(Verdict::Fail),
        ["verdict", "spec"] => Some(Verdict::Spec),
        _ => None,
    }
}

fn faulty_specification(task: &Task, said: &str, judge: &Name) -> EscalationToChiefAgentic {
    let situation = Situation {
        summary: format!(
            "The criteria of {} ({}) seem to be at fault, and not the work.",
            task.id,
            shorten(&task.title, 80)
        ),
        impact: format!(
            "It cannot be judged against: {}",
            clip(task.criteria.as_deref().unwrap_or("no criteria"), 2_000)
        ),
        root_cause: Some(said.to_owned()),
        ..Situation::default()
    };
    let options = vec![
        Choice::new(
            "clarify",
            "Say in a note what you meant; the author and the judge both get it",
            "The work so far is kept",
        ),
        Choice::new("cancel", "Do without it", "What waits for it goes too")
            .doing([Action::Cancel { task_id: task.id.clone() }]),
    ];
    let id = uuid::Uuid::new_v4();
    let question = EscalationToChiefAgentic::new(
        id,
        chrono::Utc::now(),
        judge.clone(),
        EscalationType::ScopeChange,
        situation,
        options,
    );
    EscalationToChiefAgentic { task_id: Some(task.id.clone()), ..question }
}

/// The model that was calibrated.
pub async fn calibrated_model(provider: &str, client: &Client) -> Result<Option<String>, Refusal> {
    let judges = client.call(&Latest {}).await?.judges;
    let cure =
        || Code::GateFailed.because(format!("{provider} may not judge until it passes `crewbus eval calibrate`"));
    Ok(judges.into_iter().find(|one| one.judge == provider && one.may_gate).ok_or_else(cure)?.model)
}

async fn consult(provider: &str, task: &Task, brief: &str, client: &Client) -> Result<String, Refusal> {
    let calibrated = calibrated_model(provider, client).await?;
    let request = Ask {
        provider: provider.to_owned(),
        prompt: brief.to_owned(),
        kind: "review".parse().ok(),
        task_id: Some(task.id.clone()),
        timeout_ms: Some(LONGEST_TIMEOUT_MS),
        ..Ask::default()
    };
    let answer = client.wait(&request, request.patience()).await?;
    match answer.model == calibrated {
        true => Ok(clip(&secret::redact(&answer.content), 8 * limits::KIB)),
        false => Err(Code::GateFailed.because("the judge now answers with another model than was calibrated")),
    }
}

impl Reviewer {
    /// `checks` is what the deterministic checks said.
    pub async fn review(
        &self,
        candidate: &MergeCandidate<'_>,
        task: &Task,
        merge: &Commit,
        checks: String,
    ) -> Result<Finding> {
        // An opinion costs an iteration, and perhaps money, so none is formed on a merge that may not stand.
        candidate.until_first().await;
        let context = candidate.context;
        let fence = task.fence.expect("a submission has a fence");
        let diff = context.project().git.diff(&[candidate.base.as_str(), merge.as_str()]).await?;
        if diff.len() > DIFF_BYTES && matches!(self.opinion, Some(Opinion::Model(_))) {
            return Ok(Finding::referred("the change is too large for a model to read whole"));
        }
        let has_files = matches!(self.opinion, Some(Opinion::Command(_)));
        let brief = brief::for_judge(task, &self.role, first_line(&checks), &clip(&diff, DIFF_BYTES), has_files);
        let iterations = self.role.constraints.terms.max_iterations.unwrap_or(ITERATIONS);
        let mut last_remarks = String::new();
        for _ in 0..iterations {
            match context.call(&Examine { id: task.id.clone(), fence, checks: checks.clone() }).await {
                Err(refusal) if matches!(refusal.code, Code::BudgetExceeded | Code::StaleFence) => break,
                Err(refusal) => return Err(refusal.into()),
                Ok(_) => {}
            }
            let Review { verdict, said, remarks } = match &self.opinion {
                None => return Ok(Finding::Passed { evidence: checks }),
                Some(Opinion::Command(command)) => self.execute(command, candidate, merge, &brief).await?,
                Some(Opinion::Model(provider)) => match consult(provider, task, &brief, &context.client).await {
                    Ok(said) => Review { verdict: verdict(&said), said, remarks: String::new() },
                    Err(refusal) => return Ok(Finding::referred(refusal.message)),
                },
            };
            let evidence = |word| format!("{} {word} it, and {}\n{said}", context.name(), first_line(&checks));
            match verdict {
                Some(Verdict::Pass) => return Ok(Finding::Passed { evidence: evidence("passed") }),
                Some(Verdict::Fail) => return Ok(Finding::Rejected(evidence("rejected"))),
                Some(Verdict::Spec) => {
                    return Ok(Finding::Escalated(faulty_specification(task, &said, context.name()).into()));
                }
                None => context.log(format!("{}: the command gave no verdict", task.id)),
            }
            last_remarks =
                remarks.lines().next_back().map(|line| format!(": {}", shorten(line, 500))).unwrap_or_default();
        }
        let tries = crewbus_protocol::count(iterations as usize, "iteration");
        Ok(Finding::referred(format!("the judge's command gave no verdict in {tries}{last_remarks}")))
    }

    /// It runs in the candidate's slot, checked out afresh and with no git directory.
    async fn execute(
        &self,
        command: &[OsString],
        candidate: &MergeCandidate<'_>,
        merge: &Commit,
        brief: &str,
    ) -> Result<Review> {
        let slot = &candidate.slot;
        slot.reset(merge, &candidate.config).await?;
        let mut launch = slot.launch(Purpose::Agent, &candidate.config).await?;
        launch.confinement.access.add(access_for(command));
        launch.command = command.to_vec();
        launch.input = brief.to_owned();
        launch.set_env("CREWBUS_HOME", slot.paths.crewbus_home());
        if let Some(task) = candidate.task() {
            launch.set_env("CREWBUS_TASK_ID", task.id.as_str());
        }
        let sink = OutputSink { echo: candidate.context.worker.echo, ..candidate.sink.clone() };
        sink.announce(&format!("{} runs its command", candidate.context.name()));
        let answer = Capture::new(&sink)?;
        let remarks = Capture::new(&sink)?;
        let mut process = launch.spawn(answer.writer()?, remarks.writer()?).await?;
        let limit = self
            .role
            .constraints
            .terms
            .timeout_seconds
            .map_or(LONGEST_REVIEW, |limit| Duration::from_secs(limit.into()));
        let exit = process.wait_with_timeout(limit).await?;
        let remarks = process.output(remarks).await?;
        let said = answer.finish().await;
        let verdict = match (verdict(&said), &exit) {
            (_, Exit::Killed(_)) => None,
            (Some(Verdict::Pass), _) if !exit.is_success() => None,
            (verdict, _) => verdict,
        };
        Ok(Review { verdict, said, remarks })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_is_the_whole_last_line_however_it_is_dressed() {
        for (output, expected) in [
            ("Fine.\n**Verdict: PASS**\n\n", Some(Verdict::Pass)),
            ("VERDICT: pass\nVERDICT: fail.", Some(Verdict::Fail)),
            ("`verdict - spec`", Some(Verdict::Spec)),
            ("VERDICT: pass\nOn second thoughts, no.", None),
            ("I would not say VERDICT: pass", None),
        ] {
            assert_eq!(verdict(output), expected, "{output}");
        }
    }
}
