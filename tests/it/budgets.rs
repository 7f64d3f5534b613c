//! How cost is counted, and how a budget stops work and lets it continue.

use serde_json::Value;

use crate::support::{Bus, Caller, Repo, outcomes, until};

/// Records a call to a model that has no price.
fn use_unpriced_tokens(agent: &Caller, count: &str) {
    agent.ok(&["usage", "record", "--model", "on-a-plan", "--tokens-in", count]);
}

#[test]
fn tokens_with_no_price_have_an_unknown_cost_and_still_count_against_a_token_budget() {
    let bus = Bus::up();
    let chief = bus.chief();
    let ana = bus.agent("ana");
    chief.ok(&["budget", "set", "--agent", "ana", "--usd", "5"]);
    chief.ok(&["budget", "set", "--agent", "ana", "--tokens", "1k"]);
    let id = chief.add("Work", &[]);

    // Just under 80% of the token budget, the Chief hears only that the budget in dollars cannot see these tokens.
    use_unpriced_tokens(&ana, "799");
    let cost = &chief.ok(&["cost"])["rows"][0];
    assert_eq!(cost["agent_id"], "ana");
    assert_eq!(cost["cost_usd"], Value::Null);
    assert_eq!(cost["unpriced_tokens"], 799);
    assert!(chief.text(&["cost"]).contains("unknown"));
    assert!(chief.text(&["inbox", "--wait", "80s"]).contains("cannot see 799 tokens"));
    assert_eq!(chief.events("budget_warning").len(), 0);

    // At 80%, ana is warned and may still work.
    use_unpriced_tokens(&ana, "1");
    assert!(ana.text(&["inbox", "--wait", "80s"]).contains("ana has used 800 tokens of 1000 tokens"));
    ana.ok(&["task", "claim", &id]);

    // At 100%, she loses the task and the Chief is asked.
    use_unpriced_tokens(&ana, "200");
    assert_eq!(chief.only_question()["escalation_type"], "budget_exceeded");
    chief.until_task(&id, "ready");
    ana.refused(&["task", "claim", &id], "budget_exceeded");

    // With a larger budget she continues, and the interruption has used no attempt.
    chief.answer("extend");
    assert_eq!(ana.ok(&["task", "claim", "--wait", "80s"])["task"]["attempts"], 1);
}

#[test]
fn a_tasks_time_budget_stops_its_command_and_keeps_its_work() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let id = chief.add("Slow", &[]);

    // The command hangs, unless it finds the file that it wrote in an earlier attempt.
    let script = format!("test -e begun || {{ touch begun '{}'; sleep 600; }}", bus.mark("begun").display());
    let _ana = chief.work("ana", &["--heartbeat", "500ms"], &script);
    until("the command has begun", || bus.mark("begun").exists());

    chief.ok(&["budget", "set", "--task", &id, "--time", "1s"]);
    chief.until_task(&id, "blocked");
    assert!(chief.text(&["why", &id]).contains("a budget is spent"));

    chief.answer("waive");
    chief.until_task(&id, "verifying");
    let task = chief.task(&id);
    assert_eq!(outcomes(&task), ["blocked"]);
    assert_eq!(task["attempts"], 1);
    assert!(chief.ok(&["cost", "--task", &id])["total"]["running_ms"].as_u64() >= Some(1_000));
}

#[test]
fn the_crews_budget_stops_a_command_and_work_may_continue_next_month() {
    let mut bus = Bus::up();
    let chief = bus.chief();
    let ana = bus.agent("ana");
    chief.ok(&["price", "set", "big-*", "--input", "3", "--output", "15"]);
    chief.ok(&["budget", "set", "--usd", "10"]);

    // The command spends $15, and is stopped.
    let script = "crewbus usage record --model big-2 --kind '=cmd' --tokens-out 1000000 >&2; sleep 600";
    ana.refused(&["run", "ana", "--heartbeat", "300ms", "--", "sh", "-c", script], "budget_exceeded");

    // The CSV escapes `=cmd`, which a spreadsheet would otherwise run as a formula.
    assert_eq!(
        chief.text(&["cost", "--by", "kind,model", "--csv"]),
        "kind,model,tokens_in,tokens_out,cost_usd,unpriced_tokens,running_ms,estimated_usd,tokens_cache_read,\
         tokens_cache_write,tokens_reasoning\n'=cmd,big-2,0,1000000,15.0,0,0,0.0,0,0,0\n"
    );
    assert_eq!(chief.ok(&["cost", "--month", "last"])["total"]["cost_usd"], Value::Null);

    // The Chief is asked, and has not answered when the next month begins.
    chief.only_question();
    bus.move_clock(32);
    until("ana may work again", || ana.call(&["lease", "acquire", "port:1"]).code == 0);
    until("the question is withdrawn", || chief.questions().is_empty());
}
