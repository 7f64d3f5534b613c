//! Plans, task graphs, chains of delegation and shared entities.

use serde_json::json;

use crate::support::{Bus, Repo};

const APPLY_PLAN: [&str; 3] = ["task", "plan", "plan.yml"];

/// Writes a plan in which `api` waits for `schema`, and `seed` has a file in the folder of `schema`.
/// `schema` waits for `schema_blocker`, which may be empty.
fn write_plan(repo: &Repo, schema_blocker: &str) {
    let plan = format!(
        r#"tasks:
- {{id: schema, title: 'The "schema"', files: db, after: [{schema_blocker}]}}
- {{id: api, title: API, after: schema, estimate: 2h}}
- {{id: seed, title: Seed, files: db/seed.sql}}
"#
    );
    repo.write("plan.yml", &plan);
}

#[test]
fn a_plan_is_added_whole_or_not_at_all_and_can_be_drawn_and_applied_again() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);

    // A plan with an empty title or with a cycle adds no task.
    repo.write("plan.yml", "tasks:\n- id: a\n  title:\n");
    let message = chief.refused(&APPLY_PLAN, "invalid")["message"].to_string();
    assert!(message.contains("line 3: null is not allowed here"), "{message}");
    write_plan(&repo, "api");
    chief.refused(&APPLY_PLAN, "delegation_cycle");
    assert_eq!(chief.ok(&["task", "list"])["tasks"], json!([]));

    // A valid plan adds its tasks once.
    write_plan(&repo, "");
    assert_eq!(chief.ok(&APPLY_PLAN)["imported"], 3);
    assert_eq!(chief.ok(&APPLY_PLAN)["skipped"], 3);

    let tree = chief.text(&["task", "graph"]);
    assert!(tree.contains("schema* ready The \"schema\""), "{tree}");
    assert!(tree.contains("└─ api* blocked API"), "{tree}");
    assert!(tree.contains("[shares db"), "{tree}");

    let chart = chief.text(&["task", "graph", "--mermaid"]);
    assert!(chart.starts_with("flowchart TD"), "{chart}");
    assert!(chart.contains("The #34;schema#34;"), "{chart}");
    assert!(chart.contains("==>"), "{chart}");

    // An edited plan updates the one task that changed.
    write_plan(&repo, "seed");
    assert_eq!(chief.ok(&APPLY_PLAN)["updated"], 1);
    assert_eq!(chief.ok(&["task", "graph"])["critical_path"], json!(["seed", "schema", "api"]));
}

#[test]
fn work_cannot_be_delegated_in_a_circle_or_without_end() {
    let bus = Bus::up();
    let chief = bus.chief();
    let agents: Vec<_> = (0..10).map(|n| bus.agent(&format!("w{n}"))).collect();

    // The job goes from the Chief to w0, and from each agent to the next, as far as w8.
    chief.add("The job", &["--to", "w0"]);
    for (n, agent) in agents[..8].iter().enumerate() {
        agent.ok(&["task", "claim"]);
        agent.add("The same job", &["--to", &format!("w{}", n + 1)]);
    }

    let circular = agents[1].refused(&["task", "add", "Yours again", "--to", "w0"], "delegation_cycle");
    assert!(circular["message"].as_str().unwrap().contains("chief → w0 → w1 → w0"), "{circular}");

    // w8 can see where the job came from, and cannot make the chain any longer.
    assert_eq!(agents[8].ok(&["task", "claim"])["task"]["origin"]["title"], "The job");
    let too_long = agents[8].refused(&["task", "add", "Further", "--to", "w9"], "delegation_cycle");
    assert_eq!(too_long["chain"].as_array().unwrap().len(), 11);
}

#[test]
fn an_entity_class_with_several_writers_is_reported_until_it_has_a_policy() {
    let bus = Bus::up();
    let chief = bus.chief();
    let ana = bus.agent("ana");
    let bo = bus.agent("bo");

    ana.ok(&["entity", "write", "ticket:7", "mine"]);
    bo.ok(&["entity", "write", "ticket:7", "mine"]);
    assert_eq!(chief.ok(&["status"])["needs_you"][0]["next"], "crewbus policy set ticket POLICY");

    // Under this policy, only the holder of the lease may write.
    chief.ok(&["policy", "set", "ticket", "exclusive_lock"]);
    ana.ok(&["lease", "acquire", "ticket:7", "--ttl", "10m"]);
    ana.ok(&["entity", "write", "ticket:7", r#"{"state": "open"}"#]);
    bo.refused(&["entity", "write", "ticket:7", "mine"], "lease_held");

    let shown = chief.text(&["entity", "show", "ticket:7"]);
    for expected in ["ana holds it", "bo wrote revision 2", "ana wrote revision 3"] {
        assert!(shown.contains(expected), "{expected} is not in {shown}");
    }
    assert_eq!(chief.ok(&["status"])["needs_you"], json!([]));
}
