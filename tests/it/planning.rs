//! Plans, graphs, chains of delegation and shared entities.

use serde_json::json;

use crate::support::{Bus, Repo};

#[test]
fn a_plan_is_added_whole_drawn_and_applied_again() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let (chief, apply) = (bus.chief_in(&repo), ["task", "plan", "plan.yml"]);
    let plan = |after: &str| {
        let schema = format!("- {{id: schema, title: 'The \"schema\"', files: db, after: [{after}]}}");
        let rest =
            "- {id: api, title: API, after: schema, estimate: 2h}\n- {id: seed, title: Seed, files: db/seed.sql}";
        repo.write("plan.yml", &format!("tasks:\n{schema}\n{rest}\n"));
    };
    repo.write("plan.yml", "tasks:\n- id: a\n  title:\n");
    let message = chief.refused(&apply, "invalid")["message"].to_string();
    assert!(message.contains("line 3: null is not allowed here"), "{message}");
    plan("api");
    chief.refused(&apply, "delegation_cycle");
    assert_eq!(chief.ok(&["task", "list"])["tasks"], json!([]));
    plan("");
    assert_eq!([chief.ok(&apply)["imported"].clone(), chief.ok(&apply)["skipped"].clone()], [3, 3]);
    let tree = chief.text(&["task", "graph"]);
    assert!(
        tree.contains("schema* ready The \"schema\"")
            && tree.contains("└─ api* blocked API")
            && tree.contains("[shares db"),
        "{tree}"
    );
    let chart = chief.text(&["task", "graph", "--mermaid"]);
    assert!(
        chart.starts_with("flowchart TD") && chart.contains("The #34;schema#34;") && chart.contains("==>"),
        "{chart}"
    );
    plan("seed");
    assert_eq!(chief.ok(&apply)["updated"], 1);
    assert_eq!(chief.ok(&["task", "graph"])["critical_path"], json!(["seed", "schema", "api"]));
}

#[test]
fn row_15_work_cannot_be_passed_back_or_on_without_end() {
    let bus = Bus::up();
    let (chief, agents) = (bus.chief(), Vec::from_iter((0..10).map(|n| bus.agent(&format!("w{n}")))));
    chief.add("The job", &["--to", "w0"]);
    for (agent, next) in agents.iter().zip(1..9) {
        agent.ok(&["task", "claim"]);
        agent.add("The same job", &["--to", &format!("w{next}")]);
    }
    let back = agents[1].refused(&["task", "add", "Yours again", "--to", "w0"], "delegation_cycle");
    assert!(back["message"].as_str().unwrap().contains("chief → w0 → w1 → w0"), "{back}");
    assert_eq!(agents[8].ok(&["task", "claim"])["task"]["origin"]["title"], "The job");
    let deep = agents[8].refused(&["task", "add", "Further", "--to", "w9"], "delegation_cycle");
    assert_eq!(deep["chain"].as_array().unwrap().len(), 11);
}

#[test]
fn a_class_with_several_writers_is_reported_until_it_has_a_policy() {
    let bus = Bus::up();
    let (chief, [ana, bo]) = (bus.chief(), ["ana", "bo"].map(|name| bus.agent(name)));
    [&ana, &bo].iter().for_each(|agent| _ = agent.ok(&["entity", "write", "ticket:7", "mine"]));
    assert_eq!(chief.ok(&["status"])["needs_you"][0]["next"], "crewbus policy set ticket POLICY");
    chief.ok(&["policy", "set", "ticket", "exclusive_lock"]);
    ana.ok(&["lease", "acquire", "ticket:7", "--ttl", "10m"]);
    ana.ok(&["entity", "write", "ticket:7", r#"{"state": "open"}"#]);
    bo.refused(&["entity", "write", "ticket:7", "mine"], "lease_held");
    let view = chief.text(&["entity", "show", "ticket:7"]);
    assert!(
        ["ana holds it", "bo wrote revision 2", "ana wrote revision 3"].iter().all(|part| view.contains(part)),
        "{view}"
    );
    assert_eq!(chief.ok(&["status"])["needs_you"], json!([]));
}
