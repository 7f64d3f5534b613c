//! The events of the `prompts`, `eval` and `conversation` services, in words.

use crewbus_protocol::{conversation, eval, pluralize, prompts};

use super::first_line;

pub fn describe_prompts(event: prompts::Event) -> Option<String> {
    use prompts::Event::*;

    match event {
        PromptDeploy { version, .. } => Some(format!("staged the prompt {}", version.reference())),
        PromptMoved { prompt_id, version, stage, reason } => {
            Some(format!("moved the prompt {prompt_id}@{version} to the stage {stage}: {}", first_line(&reason)))
        }
        PromptGated { .. } | PromptUsed { .. } => None,
    }
}

pub fn describe_eval(event: eval::Event) -> Option<String> {
    use eval::Event::*;

    let sentence = match event {
        EvalStarted { run_id, start, .. } => {
            let cases = pluralize(start.cases.len(), "case");
            format!("began eval run {run_id} of {}, with {cases}", first_line(&start.suite))
        }
        EvalRun { run, .. } if run.gate_passed => format!("passed eval run {}: {}", run.run_id, run.verdict),
        EvalRun { run, .. } => format!("did not pass eval run {}: {}", run.run_id, run.verdict),
        JudgeCalibrated { judge: calibration } => {
            format!(
                "found {} to be {:.0}% accurate as a grading model",
                calibration.judge,
                calibration.accuracy * 100.0
            )
        }
        EvalReported { .. } => return None,
    };
    Some(sentence)
}

pub fn describe_conversation(event: conversation::Event) -> Option<String> {
    let conversation::Event::ModelCalled { call, .. } = event else { return None };

    let mut sentence = format!("asked a model in the conversation {}", call.session_id);
    if let Some(error) = &call.error {
        sentence += &format!(", which failed: {}", first_line(&error.message));
    }
    Some(sentence)
}
