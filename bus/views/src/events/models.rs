//! The events of prompts, evals and calls to models, in words.

use crewbus_protocol::{conversation, eval, pluralize, prompts};

use super::first_line;

pub fn about_prompt(event: prompts::Event) -> Option<String> {
    use prompts::Event::*;
    Some(match event {
        PromptDeploy { version, .. } => format!("staged the prompt {}", version.reference()),
        PromptMoved { prompt_id, version, stage, reason } => {
            format!("has {prompt_id}@{version} {stage}: {}", first_line(&reason))
        }
        PromptGated { .. } | PromptUsed { .. } => return None,
    })
}

pub fn about_eval(event: eval::Event) -> Option<String> {
    use eval::Event::*;
    Some(match event {
        EvalStarted { run_id, start, .. } => {
            format!("began run {run_id} of {}, with {}", first_line(&start.suite), pluralize(start.cases.len(), "case"))
        }
        EvalRun { run, .. } => {
            format!("{} run {}: {}", if run.gate_passed { "passed" } else { "did not pass" }, run.run_id, run.verdict)
        }
        JudgeCalibrated { judge } => {
            format!("found {} to be {:.0}% accurate as a judge", judge.judge, judge.accuracy * 100.0)
        }
        EvalReported { .. } => return None,
    })
}

pub fn about_call(event: conversation::Event) -> Option<String> {
    let conversation::Event::ModelCalled { call, .. } = event else { return None };
    let failure = call.error.map(|error| format!(", which failed: {}", first_line(&error.message))).unwrap_or_default();
    Some(format!("asked a model in the conversation {}{failure}", call.session_id))
}
