//! Cost, and what budgets do to work.

use serde_json::{Value, json};

use crate::support::{Bus, Repo, outcomes, until};

#[test]
fn row_14_a_budget_counts_tokens_that_have_no_price_and_their_cost_is_unknown() {
    let bus = Bus::up();
    let (chief, ana) = (bus.chief(), bus.agent("ana"));
    chief.ok(&["budget", "set", "--agent", "ana", "--usd", "5"]);
    chief.ok(&["budget", "set", "--agent", "ana", "--tokens", "1k"]);
    let id = chief.add("Work", &[]);
    let spend = |tokens: &str| ana.ok(&["usage", "record", "--model", "on-a-plan", "--tokens-in", tokens]);
    spend("799");
    let row = &chief.ok(&["cost"])["rows"][0];
    assert_eq!(json!([row["agent_id"], row["cost_usd"], row["unpriced_tokens"]]), json!(["ana", null, 799]));
    assert!(
        chief.text(&["cost"]).contains("unknown")
            && chief.text(&["inbox", "--wait", "80s"]).contains("cannot see 799 tokens")
    );
    assert_eq!(chief.events("budget_warning").len(), 0);
    spend("1");
    assert!(ana.text(&["inbox", "--wait", "80s"]).contains("ana has used 800 tokens of 1000 tokens"));
    ana.ok(&["task", "claim", &id]);
    spend("200");
    assert_eq!(chief.only_question()["escalation_type"], "budget_exceeded");
    chief.until_task(&id, "ready");
    ana.refused(&["task", "claim", &id], "budget_exceeded");
    chief.answer("extend");
    assert_eq!(ana.ok(&["task", "claim", "--wait", "80s"])["task"]["attempts"], 1);
}

#[test]
fn a_tasks_running_time_stops_its_command_and_keeps_its_work() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let chief = bus.chief_in(&repo);
    let id = chief.add("Slow", &[]);
    let _ana = chief.work(
        "ana",
        &["--heartbeat", "500ms"],
        &format!("test -e begun || {{ touch begun '{}'; sleep 600; }}", bus.mark("begun").display()),
    );
    until("it has begun", || bus.mark("begun").exists());
    chief.ok(&["budget", "set", "--task", &id, "--time", "1s"]);
    chief.until_task(&id, "blocked");
    assert!(chief.text(&["why", &id]).contains("a budget is spent"));
    chief.answer("waive");
    chief.until_task(&id, "verifying");
    assert_eq!((outcomes(&chief.task(&id)), &chief.task(&id)["attempts"]), (vec!["blocked"], &json!(1)));
    assert!(chief.ok(&["cost", "--task", &id])["total"]["running_ms"].as_u64() >= Some(1_000));
}

#[test]
fn the_crews_budget_stops_a_command_and_the_next_month_lets_it_go_on() {
    let mut bus = Bus::up();
    let (chief, ana) = (bus.chief(), bus.agent("ana"));
    chief.ok(&["price", "set", "big-*", "--input", "3", "--output", "15"]);
    chief.ok(&["budget", "set", "--usd", "10"]);
    let script = "crewbus usage record --model big-2 --kind '=cmd' --tokens-out 1000000 >&2; sleep 600";
    ana.refused(&["run", "ana", "--heartbeat", "300ms", "--", "sh", "-c", script], "budget_exceeded");
    assert_eq!(
        chief.text(&["cost", "--by", "kind,model", "--csv"]),
        "kind,model,tokens_in,tokens_out,cost_usd,unpriced_tokens,running_ms\n'=cmd,big-2,0,1000000,15.0,0,0\n"
    );
    assert_eq!(chief.ok(&["cost", "--month", "last"])["total"]["cost_usd"], Value::Null);
    chief.only_question();
    bus.move_clock(32);
    until("it may go on", || ana.call(&["lease", "acquire", "port:1"]).code == 0);
    until("the question is withdrawn", || chief.questions().is_empty());
}
