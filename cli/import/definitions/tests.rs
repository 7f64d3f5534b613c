use proptest::{
    prelude::*,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};
use serde_json::{Value, json};

use super::*;

const LEAST: &str = "apiVersion: agent/v1\nslug: ana\nname: Ana\nscope: tenant\n";
const ID: &str = "0a1b2c3d-0000-9000-7000-0123456789ab";

fn read(name: &str, text: &str) -> Result<(Definition, Vec<String>), Refusal> {
    let mut warnings = Vec::new();
    let (definition, _) =
        read_definition(text, Path::new(name), true, &mut warnings)?.map_err(|why| Code::NotFound.because(why))?;
    Ok((definition, warnings))
}

#[test]
fn a_manifest_has_every_default_and_comes_back_from_its_export() {
    let (definition, _) = read("agent.yml", LEAST).unwrap();
    assert_eq!(definition.permissions.granted().count(), 0);
    let shown = json!(definition);
    assert_eq!(
        json!([
            shown["pause_after_failures"],
            shown["max_skill_context_tokens"],
            shown["idle_behavior"],
            shown["schedule"]
        ]),
        json!([3, 4000, "propose", null])
    );
    let more = format!(
        "targets: [{{type: Work, id: {ID}, extra: 1}}, {{type: idea}}]\nheartbeatCadence: 0 9 * * mon\navatar: {{mode: icon, icon: Pen}}\n\
         budget: {{intervalUnit: MONTH, capCents: 0}}\nskills: [{{slug: a}}]\ntemplateMeta: {{tags: [x], author: Team, extra: 1}}\n"
    );
    let (full, _) = read("agent.yml", &format!("{LEAST}{more}")).unwrap();
    assert_eq!((json!(full.targets), full.skills[0].priority), (json!([format!("work:{ID}"), "idea"]), 100));
    assert_eq!(
        read("agent.yml", &serde_saphyr::to_string(&Manifest::from_definition(&full)).unwrap()).unwrap().0,
        full
    );
    assert_eq!(read("ana.yml", &serde_saphyr::to_string(&full).unwrap()).unwrap().0, full);
}

#[test]
fn an_error_names_its_line_its_field_and_the_fix() {
    let scoped = LEAST.replace("tenant", "work");
    for (text, line, field, fix) in [
        (
            format!("{LEAST}permissions:\n  canSpend: true\n  canAssignTask: true"),
            7,
            "permissions.canAssignTask",
            "write canAssignTasks",
        ),
        (
            format!("{LEAST}permissions:\n  canOpenPullRequests: true"),
            6,
            "permissions.canOpenPullRequests",
            "turn that on",
        ),
        (format!("{LEAST}skills:\n  - slug: a\n  - slug: b\n    priority: -1"), 8, "skills.1.priority", "minimum"),
        (format!("{LEAST}missionId: {ID}"), 5, "missionId", "take this out"),
        (format!("{LEAST}heartbeatCadence: '0 9 * *'"), 5, "heartbeatCadence", "five fields"),
        (format!("{LEAST}heartbeatCadence: '0 0 31 2 *'"), 5, "heartbeatCadence", "400 days"),
        (format!("{LEAST}avatar:\n  mode: image"), 5, "avatar.uploadId", "give it"),
        (format!("{LEAST}budget: {{intervalUnit: week, capCents: 1}}"), 5, "budget.intervalUnit", "month, unlimited"),
        (format!("{LEAST}title: {}", "🙂".repeat(101)), 5, "title", "shorten"),
        (format!("{LEAST}kind: Agent"), 1, "apiVersion", "different format"),
        (LEAST.replace("agent/v1", "agent/v2"), 1, "apiVersion", "agent/v1"),
        (LEAST.replace("slug: ana", "slug: Ana"), 2, "slug", "lower-case"),
        (LEAST.replace("slug: ana", "slug: chief"), 2, "slug", "choose another"),
        (scoped.clone(), 4, "scope", "needs a workId"),
        (format!("{scoped}workId: {ID}\ntargets: []"), 6, "targets", "take them out"),
        ("agent_id: ana\ntool_set:\n  - good\n  - not good".to_owned(), 4, "tool_set[1]", "write its id"),
    ] {
        let refusal = read("agent.yml", &text).unwrap_err();
        assert_eq!((&refusal.details["line"], &refusal.details["field"]), (&json!(line), &json!(field)), "{refusal}");
        assert!(refusal.message.starts_with("agent.yml, line") && refusal.message.contains(fix), "{refusal}");
    }
}

#[test]
fn a_secret_is_refused_by_its_line_and_never_repeated() {
    let key = format!("sk-ant-{}", "a1".repeat(16));
    for (name, text) in
        [("agent.yml", format!("{LEAST}# {key}")), ("a.md", format!("---\nname: a\ndescription: b\n---\nUse {key}."))]
    {
        let refusal = read(name, &text).unwrap_err();
        assert!(refusal.details["line"] == 5 && !refusal.to_json().contains(&key), "{refusal}");
    }
}

#[test]
fn a_bomb_is_refused_in_any_format() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(", "));
    let laughs = (1..12).map(level).fold("a0: &a0 [ha]\n".to_owned(), |text, next| text + &next);
    let wide = format!("a: &a {}\nb: [{}]\n", "x".repeat(60_000), ["*a"; 150].join(","));
    for bomb in [laughs, wide, format!("a: {}\n", "[".repeat(20_000))] {
        for (name, text) in
            [("agent.yml", format!("{LEAST}{bomb}")), ("a.md", format!("---\nname: a\ndescription: b\n{bomb}---\n"))]
        {
            let refusal = read(name, &text).unwrap_err();
            assert_eq!(refusal.code, Code::TooLarge, "{refusal}");
        }
    }
}

#[test]
fn a_subagent_that_is_no_yaml_is_read_and_grants_nothing() {
    let text = "---\nname: helper\ndescription: Use when: \"x\" <example>y: z</example>\ntools: Read, Bash(git add, git commit)\n\
                permissionMode: bypassPermissions\nskills:\n  - notes\n---\nBody\n---\nname: other\n";
    for text in [text.to_owned(), text.replace('\n', "\r\n"), text.replace('\n', "\r")] {
        let (definition, warnings) = read("helper.md", &text).unwrap();
        assert_eq!(definition.description.as_deref(), Some("Use when: \"x\" <example>y: z</example>"));
        assert_eq!(definition.metadata["tools"], json!(["Read", "Bash(git add, git commit)"]));
        assert_eq!(
            (
                definition.permissions.granted().count(),
                definition.tool_set.len(),
                definition.skills.len(),
                warnings.len()
            ),
            (0, 0, 1, 1)
        );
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
    let same = |parts: Vec<&str>| {
        let text = format!("---\nname: a\ndescription: {}\n---\n", parts.concat());
        let [unix, windows] = [text.clone(), text.replace('\n', "\r\n")]
            .map(|text| read("a.md", &text).map(|(one, _)| json!(one)).unwrap_or(Value::Null));
        prop_assert_eq!(unix, windows);
        Ok(())
    };
    runner.run(&prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..14), same).unwrap();
}
