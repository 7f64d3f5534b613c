//! Applying definitions, and holding agents to what they say.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::support::{Bus, Repo, outcomes, shared, until};

const MISSION: &str = "5d4e3f2a-1b0c-9d8e-7f6a-5b4c3d2e1f0a";
const COMMITS: &str = "permissions: {canCommitToRepo: true}";

fn names(agents: &Value) -> Vec<&str> {
    agents.as_array().unwrap().iter().map(|agent| agent["agent_id"].as_str().unwrap()).collect()
}

/// The specification's two examples, and the published templates and subagents.
fn published(folder: &Path) -> Vec<(String, String)> {
    let spec = fs::read_to_string(folder.join("spec/agent-manifest.txt")).unwrap();
    let example = |text: &str| {
        format!("apiVersion: agent/v1\n{}", text.split("\n6. ").next().unwrap().split("\n7. ").next().unwrap())
    };
    let examples =
        spec.split("\napiVersion: agent/v1\n").skip(1).enumerate().map(|(n, text)| (format!("{n}.yml"), example(text)));
    let files = ["ever-works-agents", "claude-subagents"]
        .into_iter()
        .flat_map(|name| fs::read_dir(folder.join("data").join(name)).unwrap());
    let files = files
        .map(Result::unwrap)
        .map(|file| (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap()));
    examples.chain(files).collect()
}

#[test]
fn every_published_definition_applies_and_is_the_same_as_windows_saves_it() {
    let Some(folder) = shared("") else { return };
    let (bus, files) = (Bus::up(), published(&folder));
    let apply = |save: &dyn Fn(&str) -> Vec<u8>| {
        fs::create_dir_all(bus.mark("agents")).unwrap();
        files.iter().for_each(|(name, text)| fs::write(bus.mark("agents").join(name), save(text)).unwrap());
        bus.chief().ok(&["agent", "apply", "agents"])
    };
    let first = apply(&|text| text.into());
    let warned = |words: &str| {
        first["warnings"].as_array().unwrap().iter().filter(|text| text.as_str().unwrap().contains(words)).count()
    };
    assert_eq!((names(&first["agents"]).len(), first["skipped"].as_array().unwrap().len()), (2 + 22 + 15, 1));
    assert_eq!((warned("applied at tenant scope"), warned("canApproveWork")), (13, 1));
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for again in [
        apply(&|text| windows(text).into()),
        apply(&|text| windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ] {
        assert_eq!((&again["changed"], &again["diff"], &again["agents"]), (&json!([]), &json!(""), &first["agents"]));
    }
    assert_eq!(
        bus.chief().ok(&["token", "list"])["members"].as_array().unwrap().len(),
        2,
        "no import has a token or a role"
    );
    for name in ["ceo", "starter-launcher", "oracle"] {
        fs::write(bus.mark("out.yml"), bus.chief().ok(&["agent", "export", name])["yaml"].as_str().unwrap()).unwrap();
        assert_eq!(names(&bus.chief().ok(&["agent", "validate", "out.yml"])["agents"]), [name]);
    }
}

#[test]
fn a_folder_applies_whole_or_not_at_all_and_shows_its_difference() {
    let (bus, repo) = (Bus::up(), Repo::new(&[]));
    let chief = bus.chief_in(&repo);
    repo.write("agents/ana.yml", "agent_id: ana\ntitle: First\n");
    repo.write("agents/compose.yml", "services: {}\n");
    let broken = repo.write("agents/bo.json", "{\n\t\"agent_id\": \"bo\",\n\t\"tool_sets\": []\n}");
    let error = chief.refused(&["agent", "apply", "agents"], "invalid");
    assert_eq!(
        [&error["file"], &error["line"], &error["field"]],
        [&json!("agents/bo.json"), &json!(3), &json!("tool_sets")]
    );
    assert!(names(&chief.ok(&["agent", "list"])["agents"]).is_empty());
    fs::remove_file(broken).unwrap();
    assert_eq!(chief.ok(&["agent", "apply", "agents"])["agents"][0]["definition_path"], "agents/ana.yml");
    repo.write("agents/ana.yml", "agent_id: ana\ntitle: Second\n");
    assert!(chief.text(&["agent", "apply", "agents", "--dry-run"]).contains("-title: First\n+title: Second"));
    assert_eq!(chief.ok(&["agent", "apply", "agents"])["agents"][0]["revision"], 2);
    assert!(chief.text(&["agent", "export", "ana", "--revision", "1"]).contains("title: First"));
}

#[test]
fn an_agent_with_only_a_token_keeps_its_rights_and_a_manifest_has_only_those_that_it_names() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let (chief, plain, bare) =
        (bus.chief_in(&repo), bus.agent("plain").at(repo.path()), bus.defined("bare", "").at(repo.path()));
    let shown = chief.ok(&["agent", "show", "plain"]);
    assert_eq!(
        (&shown["format"], &shown["definition"]["permissions"]["canAssignTasks"]),
        (&json!("generated"), &json!(true))
    );
    let id = plain.add("For anyone", &["--files", "a.txt"]);
    for (command, permission) in [
        (&["task", "add", "For bo", "--to", "plain"][..], "canAssignTasks"),
        (&["task", "claim", &id], "canCommitToRepo"),
        (&["lease", "acquire", "b.txt"], "canCommitToRepo"),
        (&["agent", "add", "cy"], "canCreateAgents"),
    ] {
        assert_eq!(bare.refused(command, "forbidden")["permission"], permission);
    }
    bare.refused(&["task", "claim"], "nothing_ready");
    let own = bare.add("For myself", &["--to", "bare"]);
    bare.ok(&["task", "claim"]);
    bare.refused(&["task", "submit", &own, "--commit", "HEAD"], "forbidden");
    let merge = json!([{ "action": "merge", "repository": "r", "commit": "a".repeat(40) }]);
    let question = json!({
        "escalation_id": MISSION, "timestamp": "2027-01-01T00:00:00Z", "from_agent": "bare", "escalation_type": "shippability_assessment",
        "situation": { "summary": "Ship?", "impact": "None" },
        "options": [{ "label": "a", "description": "", "tradeoff": "", "carries_out": merge }, { "label": "b", "description": "", "tradeoff": "" }],
    });
    let file = repo.write("ship.json", &question.to_string());
    assert_eq!(
        bare.refused(&["escalate", "--file", file.to_str().unwrap()], "forbidden")["permission"],
        "canOpenPullRequests"
    );
}

#[test]
fn scope_and_targets_choose_an_agents_tasks() {
    let (bus, scope) = (Bus::up(), format!("mission:{MISSION}"));
    let scoped =
        bus.defined("scoped", &format!("scope: mission\nmissionId: {MISSION}\npermissions: {{canAssignTasks: true}}"));
    let (chief, ideas, missions) = (
        bus.chief(),
        bus.defined("ideas", "targets: [{type: idea}]"),
        bus.defined("missions", "targets: [{type: mission}]"),
    );
    let (own, plain) = (scoped.add("In my mission", &[]), chief.add("The tenant's", &[]));
    assert_eq!(chief.task(&own)["scope"], scope);
    scoped.refused(&["task", "claim", &plain], "forbidden");
    scoped.refused(&["task", "add", "Elsewhere", "--scope", &format!("work:{MISSION}")], "forbidden");
    chief.refused(&["task", "add", "Out of reach", "--scope", &scope, "--to", "ideas"], "forbidden");
    assert_eq!(ideas.ok(&["task", "claim"])["task"]["id"], plain);
    ideas.refused(&["task", "claim"], "nothing_ready");
    assert_eq!(missions.ok(&["task", "claim"])["task"]["id"], own);
}

#[test]
fn a_worker_has_its_skills_in_its_brief_and_is_paused_after_its_failures() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let chief = bus.chief_in(&repo);
    bus.defined(
        "ana",
        &format!("{COMMITS}\ncapabilities: You tidy.\npauseAfterFailures: 2\nskills: [{{slug: style}}]"),
    );
    let skill = repo.write("SKILL.md", "---\nname: style\n---\nUse tabs.\n");
    chief.ok(&["skill", "add", "style", skill.to_str().unwrap()]);
    let id = chief.add("Tidy", &[]);
    let _ana = chief.work("ana", &[], &format!("cat > '{}'; exit 1", bus.mark("brief").display()));
    assert!(chief.only_question()["situation"]["summary"].as_str().unwrap().contains("as its definition allows"));
    assert_eq!(outcomes(&chief.task(&id)), ["failed"; 2]);
    let brief = fs::read_to_string(bus.mark("brief")).unwrap();
    assert!(brief.contains("You tidy.") && brief.contains("## Skill: style\n\n    Use tabs.\n"), "{brief}");
    chief.answer("resume");
    chief.until_task(&id, "failed");
}

#[test]
fn a_schedule_fires_once_with_two_registries_and_does_what_idle_behavior_says() {
    let (mut bus, repo) = (Bus::up(), Repo::with_check("true"));
    // Twelve hours from now, so that only the moved clock reaches it.
    let hour = (chrono::Timelike::hour(&chrono::Utc::now()) + 12) % 24;
    for idle in ["noop", "propose"] {
        bus.defined(idle, &format!("{COMMITS}\nheartbeatCadence: '0 {hour} * * *'\nidleBehavior: {idle}"));
    }
    let chief = bus.chief_in(&repo);
    bus.move_clock(3);
    let mut second = chief.with("CREWBUS_TEST_DAYS_AHEAD", "3").spawn(&["serve", "registry", "delegation"]);
    second.ready();
    until("the task is there", || chief.call(&["task", "show", "t-1"]).code == 0);
    second.kill();
    assert_eq!(
        chief.ok(&["work", "propose", "--until-idle", "--", "sh", "-c", "touch stray; echo Write a README."])["submitted"],
        1
    );
    let tasks = chief.ok(&["task", "list"])["tasks"].clone();
    assert_eq!((tasks.as_array().unwrap().len(), chief.events("agent_scheduled").len()), (1, 2));
    assert_eq!(
        (&tasks[0]["submission"]["commit"], tasks[0]["submission"]["summary"].as_str().map(str::trim)),
        (&Value::Null, Some("Write a README."))
    );
}
