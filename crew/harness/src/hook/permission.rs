//! The permission hook, which allows or refuses a tool call in a run that has no person to ask.

use std::path::Path;

use anyhow::{Context, Result};
use crewbus_local::input::read_text;
use crewbus_protocol::limits::MIB;
use serde_json::Value;

use crate::{
    harnesses::Harness,
    hook_format::{HookFormat, HookInput},
    json::text,
    permissions::{Permission, Policy, refusal_message},
};

const MAX_POLICY_BYTES: usize = 16 * MIB;

/// The JSON for the permission hook to print. If anything goes wrong, the call is refused.
pub fn check_permission(harness: Harness, policy_file: &Path, input_json: &str) -> Value {
    let format = harness.definition().hook_format();
    let refusal = match missing_permissions(format, policy_file, input_json) {
        Ok(missing) if missing.is_empty() => None,
        Ok(missing) => Some(refusal_message(&missing)),
        Err(error) => Some(format!("crewbus: cannot tell whether this is permitted: {error:#}")),
    };
    (format.permission_output)(refusal.as_deref())
}

fn missing_permissions(format: &HookFormat, policy_file: &Path, input_json: &str) -> Result<Vec<Permission>> {
    let policy: Policy = serde_json::from_str(&read_text(policy_file, MAX_POLICY_BYTES)?)?;
    let input: HookInput = serde_json::from_str(input_json).context("the hook's input is not understood")?;

    let needed = format.permissions_for(text(&input.tool_name), &input.tool_input);
    let directory = input.tool_directory(format)?;
    Ok(policy.missing(needed, &directory, &protected_paths()))
}

/// Git's directory and every harness's settings. They decide which commands run, so editing them needs a permission.
fn protected_paths() -> Vec<&'static str> {
    let mut paths = vec![".git"];
    for harness in Harness::ALL {
        paths.extend(harness.definition().info().project_settings_paths);
    }
    paths
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::permissions::Permissions;

    fn is_refusal(output: &Value) -> bool {
        output.to_string().contains(r#""deny""#)
    }

    #[test]
    fn a_call_is_refused_when_the_policy_cannot_be_read() {
        for harness in Harness::ALL {
            let output = check_permission(harness, Path::new("/no/such/policy.json"), r#"{"tool_name":"Read"}"#);
            assert!(is_refusal(&output), "{output}");
        }
    }

    #[test]
    fn editing_git_s_directory_or_any_harness_s_settings_needs_a_permission() {
        let tree = tempfile::tempdir().unwrap();
        let policy = Policy { tree: tree.path().to_owned(), permissions: Permissions::Listed(Vec::new()) };
        let policy_file = tree.path().join("policy.json");
        std::fs::write(&policy_file, serde_json::to_string(&policy).unwrap()).unwrap();

        for (file, is_refused) in [
            ("src/main.rs", false),
            (".git/config", true),
            (".mcp.json", true),
            (".claude/settings.json", true),
            (".codex/config.toml", true),
            (".gemini/settings.json", true),
        ] {
            let input = json!({ "cwd": tree.path(), "tool_name": "Write", "tool_input": { "file_path": file } });
            let output = check_permission(Harness::ClaudeCode, &policy_file, &input.to_string());
            assert_eq!(is_refusal(&output), is_refused, "{file}: {output}");
        }
    }
}
