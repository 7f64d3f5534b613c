//! Checks a call's input and output against the tool's schemas, without quoting a secret in the error.

use crewbus_protocol::{
    Refusal, schema,
    tools::{Failure, Tool, compile_user_schema, redact_for_ledger},
};
use serde_json::Value;

/// The failure's code for an output that the bus cannot accept.
pub const INVALID_OUTPUT: &str = "invalid_output";

pub fn validate_input(tool: &Tool, input: &Value) -> Result<(), Failure> {
    validate("input", &tool.input_schema, input).map_err(|message| Failure::new(Failure::INVALID_INPUT, message))
}

pub fn validate_output(tool: &Tool, output: &Value) -> Result<(), Failure> {
    validate("output", &tool.output_schema, output).map_err(|message| Failure::new(INVALID_OUTPUT, message))
}

/// `subject` is what the message calls the value.
fn validate(subject: &str, schema: &Value, value: &Value) -> Result<(), String> {
    let validator = compile_user_schema(subject, schema).map_err(|refusal| name_only_the_field(subject, &refusal))?;
    let Err(refusal) = schema::validate(&validator, value) else { return Ok(()) };

    // The refusal may quote the value, and the message goes into the ledger. A redacted copy usually fails in the same
    // place, and its refusal is safe to quote.
    match schema::validate(&validator, &redact_for_ledger(value)) {
        Err(redacted) if redacted.details == refusal.details => {
            let problem = redacted.message.replace("the verb's", "the tool's");
            Err(format!("the {subject} does not fit its schema: {problem}"))
        }
        _ => Err(name_only_the_field(subject, &refusal)),
    }
}

fn name_only_the_field(subject: &str, refusal: &Refusal) -> String {
    format!("the {subject} does not fit its schema at {}", refusal.details["field"])
}
