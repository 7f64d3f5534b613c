//! Applying agent definitions, and holding agents to what their definitions say.

use std::fs;

use chrono::{Timelike, Utc};
use serde_json::{Value, json};

use crate::support::{Bus, Repo, outcomes, until};

const MISSION_ID: &str = "5d4e3f2a-1b0c-9d8e-7f6a-5b4c3d2e1f0a";
/// The line of a manifest that lets an agent commit.
const MAY_COMMIT: &str = "permissions: {canCommitToRepo: true}";

/// The names in a reply's list of `agents`.
fn agent_names(reply: &Value) -> Vec<&str> {
    let agents = reply["agents"].as_array().unwrap();
    agents.iter().map(|agent| agent["agent_id"].as_str().unwrap()).collect()
}

#[test]
fn a_folder_applies_whole_or_not_at_all_and_shows_its_difference() {
    let bus = Bus::up();
    let repo = Repo::new(&[]);
    let chief = bus.chief_in(&repo);
    let apply = ["agent", "apply", "agents"];

    // The folder has a good definition, an unrelated file, and a definition with a misspelt field.
    repo.write("agents/ana.yml", "agent_id: ana\ntitle: First\n");
    repo.write("agents/compose.yml", "services: {}\n");
    let broken_file = repo.write("agents/bo.json", "{\n\t\"agent_id\": \"bo\",\n\t\"tool_sets\": []\n}");
    let error = chief.refused(&apply, "invalid");
    assert_eq!(error["file"], "agents/bo.json");
    assert_eq!(error["line"], 3);
    assert_eq!(error["field"], "tool_sets");
    assert!(agent_names(&chief.ok(&["agent", "list"])).is_empty());

    fs::remove_file(broken_file).unwrap();
    assert_eq!(chief.ok(&apply)["agents"][0]["definition_path"], "agents/ana.yml");

    // An edit shows as a diff and becomes a new revision. The old revision is kept.
    repo.write("agents/ana.yml", "agent_id: ana\ntitle: Second\n");
    assert!(chief.text(&["agent", "apply", "agents", "--dry-run"]).contains("-title: First\n+title: Second"));
    assert_eq!(chief.ok(&apply)["agents"][0]["revision"], 2);
    assert!(chief.text(&["agent", "export", "ana", "--revision", "1"]).contains("title: First"));
}

/// An escalation whose first option would merge a commit.
fn request_to_merge(from_agent: &str) -> Value {
    let merge = json!({ "action": "merge", "repository": "r", "commit": "a".repeat(40) });
    json!({
        "escalation_id": "5d4e3f2a-1b0c-9d8e-7f6a-5b4c3d2e1f0a",
        "timestamp": "2027-01-01T00:00:00Z",
        "from_agent": from_agent,
        "escalation_type": "shippability_assessment",
        "situation": { "summary": "Ship?", "impact": "None" },
        "options": [
            { "label": "a", "description": "", "tradeoff": "", "carries_out": [merge] },
            { "label": "b", "description": "", "tradeoff": "" },
        ],
    })
}

#[test]
fn an_agent_with_only_a_token_keeps_its_rights_and_a_manifest_has_only_those_that_it_names() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let token_only = bus.agent("plain").at(repo.path());
    let empty_manifest = bus.defined("bare", "").at(repo.path());

    // An agent with only a token gets a generated definition, with the usual permissions.
    let shown = chief.ok(&["agent", "show", "plain"]);
    assert_eq!(shown["format"], "generated");
    assert_eq!(shown["definition"]["permissions"]["canAssignTasks"], true);
    let task_with_files = token_only.add("For anyone", &["--files", "a.txt"]);

    // A manifest that names no permission gives none, and each refusal names the one that is missing.
    for (command, permission) in [
        (&["task", "add", "For bo", "--to", "plain"][..], "canAssignTasks"),
        (&["task", "claim", &task_with_files], "canCommitToRepo"),
        (&["lease", "acquire", "b.txt"], "canCommitToRepo"),
        (&["agent", "add", "cy"], "canCreateAgents"),
    ] {
        assert_eq!(empty_manifest.refused(command, "forbidden")["permission"], permission);
    }
    empty_manifest.refused(&["task", "claim"], "nothing_ready");

    // That agent can still give itself a task, but cannot submit a commit or ask for a merge.
    let own_task = empty_manifest.add("For myself", &["--to", "bare"]);
    empty_manifest.ok(&["task", "claim"]);
    empty_manifest.refused(&["task", "submit", &own_task, "--commit", "HEAD"], "forbidden");
    let file = repo.write("ship.json", &request_to_merge("bare").to_string());
    let error = empty_manifest.refused(&["escalate", "--file", file.to_str().unwrap()], "forbidden");
    assert_eq!(error["permission"], "canOpenPullRequests");
}

#[test]
fn scope_and_targets_choose_an_agents_tasks() {
    let bus = Bus::up();
    let chief = bus.chief();
    let mission_scope = format!("mission:{MISSION_ID}");
    let scoped_manifest = format!("scope: mission\nmissionId: {MISSION_ID}\npermissions: {{canAssignTasks: true}}");
    let scoped_agent = bus.defined("scoped", &scoped_manifest);
    let idea_agent = bus.defined("ideas", "targets: [{type: idea}]");
    let mission_agent = bus.defined("missions", "targets: [{type: mission}]");
    let mission_task = scoped_agent.add("In my mission", &[]);
    let unscoped_task = chief.add("The tenant's", &[]);

    // An agent with a scope adds and claims tasks only in it.
    assert_eq!(chief.task(&mission_task)["scope"], mission_scope);
    scoped_agent.refused(&["task", "claim", &unscoped_task], "forbidden");
    scoped_agent.refused(&["task", "add", "Elsewhere", "--scope", &format!("work:{MISSION_ID}")], "forbidden");

    // An agent with targets gets the tasks that have no scope, and those whose scope is among its targets.
    chief.refused(&["task", "add", "Out of reach", "--scope", &mission_scope, "--to", "ideas"], "forbidden");
    assert_eq!(idea_agent.ok(&["task", "claim"])["task"]["id"], unscoped_task);
    idea_agent.refused(&["task", "claim"], "nothing_ready");
    assert_eq!(mission_agent.ok(&["task", "claim"])["task"]["id"], mission_task);
}

#[test]
fn a_worker_has_its_skills_in_its_brief_and_is_paused_after_its_failures() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let manifest = format!("{MAY_COMMIT}\ncapabilities: You tidy.\npauseAfterFailures: 2\nskills: [{{slug: style}}]");
    bus.defined("ana", &manifest);
    let skill = repo.write("SKILL.md", "---\nname: style\n---\nUse tabs.\n");
    chief.ok(&["skill", "add", "style", skill.to_str().unwrap()]);
    let id = chief.add("Tidy", &[]);

    // The agent saves its brief and fails. After two failures it is paused, and the Chief is asked.
    let _worker = chief.work("ana", &[], &format!("cat > '{}'; exit 1", bus.mark("brief").display()));
    let question = chief.only_question();
    assert!(question["situation"]["summary"].as_str().unwrap().contains("as its definition allows"));
    assert_eq!(outcomes(&chief.task(&id)), ["failed"; 2]);

    let brief = fs::read_to_string(bus.mark("brief")).unwrap();
    assert!(brief.contains("You tidy."), "{brief}");
    assert!(brief.contains("## Skill: style\n\n    Use tabs.\n"), "{brief}");

    // Once resumed, it uses up the task's other attempts.
    chief.answer("resume");
    chief.until_task(&id, "failed");
}

#[test]
fn a_schedule_fires_once_with_two_registries_and_does_what_idle_behavior_says() {
    let mut bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);

    // Each agent is named for its idle behavior. It is due in twelve hours, so only the moved clock reaches it.
    let hour = (Utc::now().hour() + 12) % 24;
    for behavior in ["noop", "propose"] {
        bus.defined(behavior, &format!("{MAY_COMMIT}\nheartbeatCadence: '0 {hour} * * *'\nidleBehavior: {behavior}"));
    }

    // Three days pass, and a second process runs the registry too.
    bus.move_clock(3);
    let mut second_registry = chief.with("CREWBUS_TEST_DAYS_AHEAD", "3").spawn(&["serve", "registry", "delegation"]);
    second_registry.ready();
    until("the task is there", || chief.call(&["task", "show", "t-1"]).code == 0);
    second_registry.kill();

    let script = "touch stray; echo Write a README.";
    assert_eq!(chief.ok(&["work", "propose", "--until-idle", "--", "sh", "-c", script])["submitted"], 1);

    // Each schedule fired once. Only `propose` got a task, and its result is its text without the stray file.
    let tasks = chief.ok(&["task", "list"])["tasks"].clone();
    assert_eq!(tasks.as_array().unwrap().len(), 1);
    assert_eq!(chief.events("agent_scheduled").len(), 2);
    let submission = &tasks[0]["submission"];
    assert_eq!(submission["commit"], Value::Null);
    assert_eq!(submission["summary"].as_str().unwrap().trim(), "Write a README.");
}

mod needs_shared_files {
    use std::fs;

    use serde_json::{Value, json};

    use super::agent_names;
    use crate::support::{Bus, shared};

    struct DefinitionFile {
        name: String,
        text: String,
    }

    /// The specification's two examples, and the published templates and subagents.
    fn published_definitions() -> Vec<DefinitionFile> {
        let mut files = Vec::new();

        // An example runs from its `apiVersion` line to the heading of section 6 or 7.
        let specification = fs::read_to_string(shared("spec/agent-manifest.txt")).unwrap();
        for (number, mut example) in specification.split("\napiVersion: agent/v1\n").skip(1).enumerate() {
            for heading in ["\n6. ", "\n7. "] {
                example = example.split(heading).next().unwrap();
            }
            let text = format!("apiVersion: agent/v1\n{example}");
            files.push(DefinitionFile { name: format!("{number}.yml"), text });
        }

        for folder in ["data/ever-works-agents", "data/claude-subagents"] {
            for entry in fs::read_dir(shared(folder)).unwrap() {
                let entry = entry.unwrap();
                let name = entry.file_name().into_string().unwrap();
                let text = fs::read_to_string(entry.path()).unwrap();
                files.push(DefinitionFile { name, text });
            }
        }
        files
    }

    /// Saves the files in one folder, each encoded by `encode`, and applies that folder.
    fn save_and_apply(bus: &Bus, files: &[DefinitionFile], encode: impl Fn(&str) -> Vec<u8>) -> Value {
        let folder = bus.mark("agents");
        fs::create_dir_all(&folder).unwrap();
        for file in files {
            fs::write(folder.join(&file.name), encode(&file.text)).unwrap();
        }
        bus.chief().ok(&["agent", "apply", "agents"])
    }

    fn with_bom_and_crlf(text: &str) -> String {
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
    }

    fn windows_utf8(text: &str) -> Vec<u8> {
        with_bom_and_crlf(text).into_bytes()
    }

    fn windows_utf16(text: &str) -> Vec<u8> {
        with_bom_and_crlf(text).encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    fn count_warnings(report: &Value, words: &str) -> usize {
        let warnings = report["warnings"].as_array().unwrap();
        warnings.iter().filter(|warning| warning.as_str().unwrap().contains(words)).count()
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn every_published_definition_applies_and_is_the_same_as_windows_saves_it() {
        let files = published_definitions();
        let bus = Bus::up();
        let chief = bus.chief();

        let first_report = save_and_apply(&bus, &files, |text| text.into());
        assert_eq!(agent_names(&first_report).len(), 2 + 22 + 15);
        assert_eq!(first_report["skipped"].as_array().unwrap().len(), 1);
        assert_eq!(count_warnings(&first_report, "applied at tenant scope"), 13);
        assert_eq!(count_warnings(&first_report, "canApproveWork"), 1);

        // Saving the files as Windows does changes nothing.
        for encode in [windows_utf8, windows_utf16] {
            let report = save_and_apply(&bus, &files, encode);
            assert_eq!(report["changed"], json!([]));
            assert_eq!(report["diff"], "");
            assert_eq!(report["agents"], first_report["agents"]);
        }

        let tokens = chief.ok(&["token", "list"]);
        assert_eq!(tokens["members"].as_array().unwrap().len(), 2, "no import has a token or a role");

        // What is exported is a valid definition again.
        for name in ["ceo", "starter-launcher", "oracle"] {
            let export = chief.ok(&["agent", "export", name]);
            fs::write(bus.mark("out.yml"), export["yaml"].as_str().unwrap()).unwrap();
            assert_eq!(agent_names(&chief.ok(&["agent", "validate", "out.yml"])), [name]);
        }
    }
}
