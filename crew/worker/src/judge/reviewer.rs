//! A judge's reviewer: a command or a model that gives its verdict on a submission after the check has passed.

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal, TaskId,
    eval::Latest,
    limits::KIB,
    role::AgentTask,
    runner::{Ask, MAX_TIMEOUT_MS},
    secret, truncate_to_json_bytes,
};

use crate::reviewer_kind::ReviewerKind;

const MAX_ANSWER_BYTES: usize = 8 * KIB;

pub struct Reviewer {
    /// Without a command or a model, the check alone decides.
    pub kind: Option<ReviewerKind>,
    /// The role, which sets the instructions and the limits of a review.
    pub role: AgentTask,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Pass,
    Fail,
    /// The task's criteria are at fault, and not the work.
    FaultyCriteria,
}

impl Verdict {
    /// Reads the verdict from a reviewer's output. Only the last line counts, so that a verdict which is quoted from
    /// the change or the brief is not taken for the reviewer's own.
    pub fn parse(output: &str) -> Option<Self> {
        let last_line = output.lines().rfind(|line| !line.trim().is_empty())?.to_lowercase();
        let words: Vec<_> = last_line.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect();
        match words[..] {
            ["verdict", "pass"] => Some(Self::Pass),
            ["verdict", "fail"] => Some(Self::Fail),
            ["verdict", "spec"] => Some(Self::FaultyCriteria),
            _ => None,
        }
    }
}

/// Refuses a provider that has not passed calibration as a judge. Returns the model that it was calibrated with.
pub async fn require_calibrated(provider: &str, client: &Client) -> Result<Option<String>, Refusal> {
    let calibrations = client.call(&Latest {}).await?.judges;
    match calibrations.into_iter().find(|calibration| calibration.judge == provider && calibration.may_gate) {
        Some(calibration) => Ok(calibration.model),
        None => {
            Err(Code::GateFailed.because(format!("{provider} may not judge until it passes `crewbus eval calibrate`")))
        }
    }
}

/// Asks a calibrated model for its review, and returns the answer.
pub async fn ask_model(provider: &str, task_id: &TaskId, brief: &str, client: &Client) -> Result<String, Refusal> {
    let calibrated_model = require_calibrated(provider, client).await?;
    let request = Ask {
        provider: provider.to_owned(),
        prompt: brief.to_owned(),
        kind: "review".parse().ok(),
        task_id: Some(task_id.clone()),
        timeout_ms: Some(MAX_TIMEOUT_MS),
        ..Ask::default()
    };
    let answer = client.wait(&request, request.reply_timeout()).await?;
    if answer.model != calibrated_model {
        return Err(Code::GateFailed.because("the judge now answers with another model than was calibrated"));
    }
    Ok(truncate_to_json_bytes(&secret::redact(&answer.content), MAX_ANSWER_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_is_the_whole_last_line_in_any_formatting() {
        for (output, expected) in [
            ("Fine.\n**Verdict: PASS**\n\n", Some(Verdict::Pass)),
            ("VERDICT: pass\nVERDICT: fail.", Some(Verdict::Fail)),
            ("`verdict - spec`", Some(Verdict::FaultyCriteria)),
            ("VERDICT: pass\nOn second thoughts, no.", None),
            ("I would not say VERDICT: pass", None),
        ] {
            assert_eq!(Verdict::parse(output), expected, "{output}");
        }
    }
}
