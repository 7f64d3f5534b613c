//! Tests of the readers of agents' definitions.

use proptest::{
    prelude::*,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};
use serde_json::Value;

use super::*;

/// A manifest with only the required fields.
const MINIMAL: &str = "apiVersion: agent/v1\nslug: ana\nname: Ana\nscope: tenant\n";
const UUID: &str = "0a1b2c3d-0000-9000-7000-0123456789ab";

fn read_with_warnings(name: &str, text: &str, warnings: &mut Vec<String>) -> Result<Definition, Refusal> {
    let file = InputFile { path: name.into(), is_named: true };
    match read_definition(text, &file, warnings)? {
        Some(sourced) => Ok(sourced.definition),
        None => Err(Code::NotFound.because("the file was skipped")),
    }
}

fn read(name: &str, text: &str) -> Result<Definition, Refusal> {
    read_with_warnings(name, text, &mut Vec::new())
}

#[test]
fn a_manifest_has_every_default_and_comes_back_from_its_export() {
    let minimal = read("agent.yml", MINIMAL).unwrap();
    assert_eq!(minimal.permissions.granted().count(), 0);
    let fields = json!(minimal);
    assert_eq!(fields["pause_after_failures"], 3);
    assert_eq!(fields["max_skill_context_tokens"], 4000);
    assert_eq!(fields["idle_behavior"], "propose");
    assert_eq!(fields["schedule"], Value::Null);

    let optional_fields = format!(
        "targets: [{{type: Work, id: {UUID}, extra: 1}}, {{type: idea}}]\n\
         heartbeatCadence: 0 9 * * mon\n\
         avatar: {{mode: icon, icon: Pen}}\n\
         budget: {{intervalUnit: MONTH, capCents: 0}}\n\
         skills: [{{slug: a}}]\n\
         templateMeta: {{tags: [x], author: Team, extra: 1}}\n"
    );
    let full = read("agent.yml", &format!("{MINIMAL}{optional_fields}")).unwrap();
    assert_eq!(json!(full.targets), json!([format!("work:{UUID}"), "idea"]));
    assert_eq!(full.skills[0].priority, 100);

    let as_manifest = serde_saphyr::to_string(&json!(Manifest::from_definition(&full))).unwrap();
    assert_eq!(read("agent.yml", &as_manifest).unwrap(), full);
    let in_own_format = serde_saphyr::to_string(&json!(full)).unwrap();
    assert_eq!(read("ana.yml", &in_own_format).unwrap(), full);
}

#[test]
fn an_error_names_its_line_its_field_and_the_fix() {
    let scoped = MINIMAL.replace("tenant", "work");
    for (text, line, field, fix) in [
        (
            format!("{MINIMAL}permissions:\n  canSpend: true\n  canAssignTask: true"),
            7,
            "permissions.canAssignTask",
            "write canAssignTasks",
        ),
        (
            format!("{MINIMAL}permissions:\n  canOpenPullRequests: true"),
            6,
            "permissions.canOpenPullRequests",
            "turn that on",
        ),
        (format!("{MINIMAL}skills:\n  - slug: a\n  - slug: b\n    priority: -1"), 8, "skills.1.priority", "minimum"),
        (format!("{MINIMAL}missionId: {UUID}"), 5, "missionId", "take this out"),
        (format!("{MINIMAL}heartbeatCadence: '0 9 * *'"), 5, "heartbeatCadence", "five fields"),
        (format!("{MINIMAL}heartbeatCadence: '0 0 31 2 *'"), 5, "heartbeatCadence", "400 days"),
        (format!("{MINIMAL}avatar:\n  mode: image"), 5, "avatar.uploadId", "give it"),
        (format!("{MINIMAL}budget: {{intervalUnit: week, capCents: 1}}"), 5, "budget.intervalUnit", "month, unlimited"),
        (format!("{MINIMAL}title: {}", "🙂".repeat(101)), 5, "title", "shorten"),
        (format!("{MINIMAL}kind: Agent"), 1, "apiVersion", "different format"),
        (MINIMAL.replace("agent/v1", "agent/v2"), 1, "apiVersion", "agent/v1"),
        (MINIMAL.replace("slug: ana", "slug: Ana"), 2, "slug", "lower-case"),
        (MINIMAL.replace("slug: ana", "slug: chief"), 2, "slug", "choose another"),
        (scoped.clone(), 4, "scope", "needs a workId"),
        (format!("{scoped}workId: {UUID}\ntargets: []"), 6, "targets", "take them out"),
        ("agent_id: ana\ntool_set:\n  - good\n  - not good".to_owned(), 4, "tool_set[1]", "write its id"),
    ] {
        let refusal = read("agent.yml", &text).unwrap_err();
        assert_eq!(refusal.details["line"], line, "{refusal}");
        assert_eq!(refusal.details["field"], field, "{refusal}");
        assert!(refusal.message.starts_with("agent.yml, line"), "{refusal}");
        assert!(refusal.message.contains(fix), "{refusal}");
    }
}

#[test]
fn a_secret_is_refused_by_its_line_and_never_repeated() {
    let secret = format!("sk-ant-{}", "a1".repeat(16));
    let manifest = format!("{MINIMAL}# {secret}");
    let subagent = format!("---\nname: a\ndescription: b\n---\nUse {secret}.");
    for (name, text) in [("agent.yml", manifest), ("a.md", subagent)] {
        let refusal = read(name, &text).unwrap_err();
        assert_eq!(refusal.details["line"], 5, "{refusal}");
        assert!(!refusal.to_json().contains(&secret), "{refusal}");
    }
}

/// The "billion laughs": each level is nine aliases of the level before.
fn exponential_aliases() -> String {
    let mut text = "a0: &a0 [ha]\n".to_owned();
    for level in 1..12 {
        let aliases = vec![format!("*a{}", level - 1); 9].join(", ");
        text += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    text
}

#[test]
fn yaml_that_would_expand_too_far_is_refused_in_any_format() {
    let repeated_long_text = format!("a: &a {}\nb: [{}]\n", "x".repeat(60_000), ["*a"; 150].join(","));
    let deep_nesting = format!("a: {}\n", "[".repeat(20_000));
    for yaml in [exponential_aliases(), repeated_long_text, deep_nesting] {
        let manifest = format!("{MINIMAL}{yaml}");
        let subagent = format!("---\nname: a\ndescription: b\n{yaml}---\n");
        for (name, text) in [("agent.yml", manifest), ("a.md", subagent)] {
            let refusal = read(name, &text).unwrap_err();
            assert_eq!(refusal.code, Code::TooLarge, "{refusal}");
        }
    }
}

#[test]
fn a_subagent_that_is_not_valid_yaml_is_read_and_grants_nothing() {
    let text = r#"---
name: helper
description: Use when: "x" <example>y: z</example>
tools: Read, Bash(git add, git commit)
permissionMode: bypassPermissions
skills:
  - notes
---
Body
---
name: other
"#;
    for line_ending in ["\n", "\r\n", "\r"] {
        let mut warnings = Vec::new();
        let definition = read_with_warnings("helper.md", &text.replace('\n', line_ending), &mut warnings).unwrap();
        assert_eq!(definition.description.as_deref(), Some("Use when: \"x\" <example>y: z</example>"));
        assert_eq!(definition.metadata["tools"], json!(["Read", "Bash(git add, git commit)"]));
        assert_eq!(definition.permissions.granted().count(), 0);
        assert!(definition.tool_set.is_empty());
        assert_eq!(definition.skills.len(), 1);
        assert_eq!(definition.instructions.as_deref(), Some("Body\n---\nname: other"));
        assert_eq!(warnings.len(), 1);
    }
}

#[test]
fn a_subagent_may_commit_if_its_tools_can_edit() {
    for (tools, may_commit) in [
        ("", true),
        ("tools: '*'", true),
        ("tools: Read, edit", true),
        ("tools: [Read, 'Write(docs/**)']", true),
        ("disallowedTools: Write", true),
        ("tools: Read, Grep, Bash", false),
        ("tools: TodoWrite", false),
        ("tools: []", false),
        ("tools: Read, Edit\ndisallowedTools: Edit", false),
        ("disallowedTools: Write, Edit", false),
    ] {
        let definition = read("a.md", &format!("---\nname: a\ndescription: b\n{tools}\n---\nWork.")).unwrap();
        assert_eq!(definition.permissions.can_commit_to_repo, may_commit, "{tools}");
        assert_eq!(definition.permissions.granted().count(), usize::from(may_commit), "{tools}");
    }
}

#[test]
fn any_front_matter_reads_the_same_with_either_line_ending() {
    let pieces = [
        "name: a",
        "description: b",
        ": ",
        "\n",
        "\n",
        "\n  - ",
        "---",
        "tools: ",
        "(",
        ",",
        "\"",
        "&x",
        "*x",
        "|",
        "#",
        "é",
    ];
    let rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut runner = TestRunner::new_with_rng(Config { failure_persistence: None, ..Config::default() }, rng);
    let reads_the_same = |chosen: Vec<&str>| {
        let unix = format!("---\nname: a\ndescription: {}\n---\n", chosen.concat());
        let windows = unix.replace('\n', "\r\n");
        prop_assert_eq!(read("a.md", &unix).ok(), read("a.md", &windows).ok());
        Ok(())
    };
    runner.run(&prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..14), reads_the_same).unwrap();
}
