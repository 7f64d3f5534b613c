//! The opinion of a judge's own command or model, once the deterministic checks have passed.
//!
//! The command gets a copy of the merged files, the change and the criteria. It gets no history, no token and no
//! author's words, and whatever it writes is thrown away.

use std::{
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::Result;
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

use super::trial::{Finding, Trial};
use crate::{
    commands::ask::ask,
    project::git::REDIRECTS,
    wrapper::{
        Program, VARIABLES, brief,
        capture::{Capture, Outlet},
        run_for,
    },
};

const DIFF_BYTES: usize = 256 * limits::KIB;
/// For a role that names no limit of its own.
const ITERATIONS: u32 = 3;

pub enum Opinion {
    Command(Program),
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
    let (id, now, me) = (uuid::Uuid::new_v4(), chrono::Utc::now(), judge.clone());
    let question = EscalationToChiefAgentic::new(id, now, me, EscalationType::ScopeChange, situation, options);
    EscalationToChiefAgentic { task_id: Some(task.id.clone()), ..question }
}

/// The model that was calibrated.
pub async fn calibration(provider: &str, client: &Client) -> Result<Option<String>, Refusal> {
    let judges = client.call(&Latest {}).await?.judges;
    let cure =
        || Code::GateFailed.because(format!("{provider} may not judge until it passes `crewbus eval calibrate`"));
    Ok(judges.into_iter().find(|one| one.judge == provider && one.may_gate).ok_or_else(cure)?.model)
}

async fn consult(provider: &str, task: &Task, brief: &str, client: &Client) -> Result<String, Refusal> {
    let (calibrated, provider, prompt) = (calibration(provider, client).await?, provider.to_owned(), brief.to_owned());
    let (kind, task_id, timeout_ms) = ("review".parse().ok(), Some(task.id.clone()), Some(LONGEST_TIMEOUT_MS));
    let answer = ask(client, &Ask { provider, prompt, kind, task_id, timeout_ms, ..Ask::default() }).await?;
    match answer.model == calibrated {
        true => Ok(clip(&secret::redact(&answer.content), 8 * limits::KIB)),
        false => Err(Code::GateFailed.because("the judge now answers with another model than was calibrated")),
    }
}

impl Reviewer {
    /// `checks` is what the deterministic checks said.
    pub async fn review(&self, trial: &Trial<'_>, task: &Task, merge: &Commit, checks: String) -> Result<Finding> {
        // An opinion costs an iteration, and perhaps money, so none is formed on a merge that may not stand.
        trial.until_first().await;
        let (court, terms, fence) =
            (trial.court, self.role.constraints.terms, task.fence.expect("a submission has a fence"));
        let diff = trial.slot.git.diff(&[trial.base.as_str(), merge.as_str()])?;
        if diff.len() > DIFF_BYTES && matches!(self.opinion, Some(Opinion::Model(_))) {
            return Ok(Finding::Referred {
                reason: "the change is too large for a model to read whole".to_owned(),
                for_chief: false,
            });
        }
        let brief = brief::for_judge(
            task,
            &self.role,
            checks.lines().next().unwrap_or_default(),
            &clip(&diff, DIFF_BYTES),
            matches!(self.opinion, Some(Opinion::Command(_))),
        );
        let iterations = terms.max_iterations.unwrap_or(ITERATIONS);
        for _ in 0..iterations {
            match court.call(&Examine { id: task.id.clone(), fence, checks: checks.clone() }).await {
                Err(refusal) if matches!(refusal.code, Code::BudgetExceeded | Code::StaleFence) => break,
                examined => _ = examined?,
            }
            let (status, said) = match &self.opinion {
                None => return Ok(Finding::Passed { evidence: checks }),
                Some(Opinion::Command(program)) => self.execute(program, trial, task, &brief).await?,
                Some(Opinion::Model(provider)) => match consult(provider, task, &brief, &court.client).await {
                    Ok(said) => (Some(ExitStatus::default()), said),
                    Err(refusal) => return Ok(Finding::Referred { reason: refusal.message, for_chief: false }),
                },
            };
            let evidence =
                |word| format!("{} {word} it, and {}\n{said}", court.name(), checks.lines().next().unwrap_or_default());
            match status.zip(verdict(&said)) {
                Some((status, Verdict::Pass)) if status.success() => {
                    return Ok(Finding::Passed { evidence: evidence("passed") });
                }
                Some((_, Verdict::Fail)) => return Ok(Finding::Rejected(evidence("rejected"))),
                Some((_, Verdict::Spec)) => {
                    return Ok(Finding::Escalated(faulty_specification(task, &said, court.name()).into()));
                }
                _ => court.say(format!("{}: the command gave no verdict", task.id)),
            }
        }
        let tries = crewbus_protocol::count(iterations as usize, "iteration");
        Ok(Finding::Referred { reason: format!("the judge's command gave no verdict in {tries}"), for_chief: false })
    }

    async fn execute(
        &self,
        program: &Program,
        trial: &Trial<'_>,
        task: &Task,
        brief: &str,
    ) -> Result<(Option<ExitStatus>, String)> {
        let (room, mut command) = (tempfile::tempdir()?, program.command());
        let files = room.path().join("files");
        std::fs::create_dir(&files)?;
        trial.slot.git.run(&["checkout-index", "--all", &format!("--prefix={}/", files.display())])?;
        VARIABLES.iter().chain(&REDIRECTS).for_each(|name| _ = command.env_remove(name));
        command.current_dir(&files).env("PWD", &files).env("CREWBUS_TASK_ID", task.id.as_str());
        command.env("CREWBUS_HOME", room.path().join("home")).env("GIT_CEILING_DIRECTORIES", room.path());
        command.env("CREWBUS_SLOT", crate::project::places::slot_of(&trial.slot.git.directory)?.to_string());
        command.stdin(Stdio::from(brief::as_file(brief)?));
        trial.outlet.announce(&format!("{} runs its command", trial.court.name()));
        let capture =
            Capture::attach_output(&mut command, &Outlet { echo: trial.court.bench.echo, ..trial.outlet.clone() })?;
        let limit = self
            .role
            .constraints
            .terms
            .timeout_seconds
            .map_or(Duration::MAX, |limit| Duration::from_secs(limit.into()));
        Ok((run_for(command, limit).await?.ok(), capture.finish()))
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
