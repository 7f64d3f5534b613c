//! The tools. Every session pays for their descriptions, so those are short, and a test counts them.

mod crew;
mod knowledge;
mod models;
mod tasks;

use std::time::Duration;

use crewbus_protocol::{Code, Refusal, schema, shorten};
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::Value;

use crate::Caller;

/// This leaves time to answer before [`crate::ANSWER_WITHIN`].
const LONGEST_WAIT_SECONDS: u64 = 45;

type Answer = Result<Value, Refusal>;

fn wait(seconds: Option<u64>) -> Duration {
    Duration::from_secs(seconds.unwrap_or(0).min(LONGEST_WAIT_SECONDS))
}

/// Drops what costs tokens and tells a model nothing, and the lists of types that some vendors refuse.
fn trim(schema: &mut Schema) {
    ["title", "default", "format", "minimum", "additionalProperties"].iter().for_each(|key| _ = schema.remove(*key));
    if let Some(Value::Array(types)) = schema.get("type") {
        schema.insert("type".to_owned(), types[0].clone());
    }
    if let Some(Value::Array(words)) = schema.get_mut("enum") {
        words.retain(|word| !word.is_null());
    }
}

fn describe<Arguments: JsonSchema>(name: &'static str, only_reads: bool) -> Tool {
    let settings =
        SchemaSettings::draft07().with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let schema = settings.with_transform(RecursiveTransform(trim)).into_generator().into_root_schema_for::<Arguments>();
    let mut schema = schema.as_object().expect("arguments are an object").clone();
    let description = schema.remove("description").and_then(|text| Some(text.as_str()?.replace('\n', " ")));
    schema.entry("properties").or_insert_with(|| JsonObject::new().into());
    let tool = Tool::new(name, description.expect("each tool has a doc comment"), schema);
    if only_reads { tool.with_annotations(ToolAnnotations::new().read_only(true)) } else { tool }
}

macro_rules! tools {
    ($($name:literal $arguments:ty, only_reads: $only_reads:literal;)+) => {
        pub fn list() -> Vec<Tool> {
            vec![$(describe::<$arguments>($name, $only_reads),)+]
        }

        pub async fn call(name: &str, mut arguments: JsonObject, caller: &Caller) -> Answer {
            // Gemini CLI adds this to the arguments of every tool.
            arguments.remove("wait_for_previous");
            match name {
                $($name => schema::read::<$arguments>(&arguments.into())?.run(caller).await,)+
                _ => Err(Code::NotFound.because(format!("there is no tool {:?}", shorten(name, 60)))),
            }
        }
    };
}

tools! {
    "brief" crew::Brief, only_reads: true;
    "task_list" tasks::List, only_reads: true;
    "task_show" tasks::Show, only_reads: true;
    "task_add" tasks::Add, only_reads: false;
    "task_claim" tasks::Claim, only_reads: false;
    "task_submit" tasks::Submit, only_reads: false;
    "task_fail" tasks::Fail, only_reads: false;
    "task_verify" tasks::Verify, only_reads: false;
    "lease_acquire" crew::Acquire, only_reads: false;
    "lease_release" crew::Release, only_reads: false;
    "send" crew::Send, only_reads: false;
    "inbox" crew::Inbox, only_reads: false;
    "escalate" crew::Escalate, only_reads: false;
    "decision" crew::Decision, only_reads: true;
    "tool_call" knowledge::Call, only_reads: false;
    "record_decision" knowledge::Record, only_reads: false;
    "memory" knowledge::Memory, only_reads: false;
    "execute_agent" models::Execute, only_reads: false;
    "list_agents" models::List, only_reads: true;
    "get_agent_memory" models::Memory, only_reads: true;
}

/// Declares a tool's arguments. Its doc comments are what the model reads.
macro_rules! arguments {
    ($($item:item)+) => {
        $(#[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        $item)+
    };
}
use arguments;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_list_is_under_2000_tokens_even_at_three_bytes_to_a_token() {
        let bytes = serde_json::to_string(&list()).unwrap().len() + crate::INSTRUCTIONS.len();
        assert!(bytes < 6_000, "{bytes}");
    }

    #[test]
    fn no_wait_outlasts_a_call() {
        assert!(wait(Some(u64::MAX)) < crate::ANSWER_WITHIN);
    }
}
