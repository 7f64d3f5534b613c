//! Tests of the rules, on a real replica with a clock that the test moves.

use crewbus_protocol::{
    Fence, Name, Role, ServiceName,
    definition::Definition,
    service_message::{AgentChange, ServiceMessage},
    task::AttemptOutcome,
    usage::{Channel, Sample, TokenCounts, TokenUsage},
};
use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use crate::Usage;

pub type Bus = TestService<Usage>;

const DAY_MS: u64 = 86_400_000;
const NO_MESSAGES: [&str; 0] = [];

pub fn start() -> Bus {
    TestService::new(&[("ana", Role::Agent), ("bo", Role::Agent), ("judy", Role::Judge)])
}

pub fn begin_attempt(bus: &mut Bus, agent: &str, task: &str, fence: u64) {
    let task_id = task.parse().unwrap();
    let message = ServiceMessage::TaskWorkerChanged { task_id, agent: agent.parse().ok(), fence: Some(Fence(fence)) };
    bus.deliver_message(ServiceName::Delegation, message);
}

pub fn end_attempt(bus: &mut Bus, task: &str) {
    let message = ServiceMessage::TaskWorkerChanged { task_id: task.parse().unwrap(), agent: None, fence: None };
    bus.deliver_message(ServiceName::Delegation, message);
}

fn set_outcome(bus: &mut Bus, fence: u64, outcome: AttemptOutcome) {
    let message = ServiceMessage::AttemptStateChanged {
        holder: "ana".parse().unwrap(),
        task_id: "t-1".parse().unwrap(),
        fence: Fence(fence),
        state: String::new(),
        reason: Some(outcome.to_string()),
    };
    bus.deliver_message(ServiceName::Delegation, message);
}

#[track_caller]
fn spend(bus: &mut Bus, agent: &str, model: &str, tokens: u64) {
    let samples = [json!({ "usage": { "tokens_in": tokens }, "model": model })];
    assert_eq!(bus.call_outcome(agent, "record", json!({ "samples": samples })), "ok");
}

/// Reports a sample for `ana`, as her worker does when a command ends.
pub fn report_from_worker(bus: &mut Bus, sample: Value) {
    bus.call("ana", "record", json!({ "samples": [sample], "from_wrapper": true }));
}

/// Gives `ana` a definition with this budget.
fn define_budget(bus: &mut Bus, budget: Value) {
    let definition: Definition = serde_json::from_value(json!({ "agent_id": "ana", "budget": budget })).unwrap();
    bus.announce("ana", AgentChange::RightsChanged(Box::new(definition.rights())));
}

/// The workspace's total, as `[tokens_in, cost_usd, unpriced_tokens]`.
fn total(bus: &mut Bus) -> Value {
    let total = &bus.call("ana", "cost", json!({}))["total"];
    json!([total["tokens_in"], total["cost_usd"], total["unpriced_tokens"]])
}

/// A summary of each message sent to another service since the last call. They are sorted, since messages to different
/// services have no order.
fn sent_messages(bus: &mut Bus) -> Vec<String> {
    let mut summaries: Vec<_> = bus.take_sent_messages().into_iter().map(summarize).collect();
    summaries.sort();
    summaries
}

fn summarize(message: ServiceMessage) -> String {
    match message {
        ServiceMessage::DeliverMail(mail) => format!("mail {}", mail.to_agent),
        ServiceMessage::ForwardedRequest { verb, body, .. } if verb == "halt" => {
            if body["reason"].is_string() { "stop task" } else { "resume task" }.to_owned()
        }
        ServiceMessage::ForwardedRequest { verb, .. } => verb,
        ServiceMessage::OverBudget { name, reason: Some(_) } => format!("stop {name}"),
        ServiceMessage::OverBudget { name, reason: None } => format!("resume {name}"),
        ServiceMessage::ClearAlarm { .. } => "clear".to_owned(),
        other => panic!("unexpected message: {other:?}"),
    }
}

#[test]
fn what_three_channels_report_of_one_run_is_counted_once() {
    let mut bus = start();
    let ana: Name = "ana".parse().unwrap();
    let usage = |tokens_in, cost_usd| TokenUsage { tokens: TokenCounts::in_and_out(tokens_in, 0), cost_usd };

    let samples = vec![Sample { usage: usage(60, None), ..Sample::default() }];
    let traces = ServiceMessage::UsageReported { agent: ana.clone(), channel: Channel::Traces, samples };
    bus.deliver_message(ServiceName::Status, traces);
    for tokens in [50, 100, 100] {
        let used = usage(tokens, None);
        let reading = ServiceMessage::MeterReading { agent: ana.clone(), meter: "ana 1".into(), used };
        bus.deliver_message(ServiceName::Status, reading);
    }
    assert_eq!(total(&mut bus), json!([100, null, 100]));

    report_from_worker(&mut bus, json!({ "usage": usage(100, Some(0.25)) }));
    assert_eq!(total(&mut bus), json!([100, 0.25, 0]));

    bus.announce("ana", AgentChange::RunStarted("2".parse().unwrap()));
    spend(&mut bus, "ana", "other", 30);
    assert_eq!(total(&mut bus), json!([130, 0.25, 30]));
}

#[test]
fn a_new_price_covers_tokens_that_had_none_and_a_budget_then_counts_them() {
    let mut bus = start();
    let price = |name: &str, input: f64| json!({ "models": { name: { "input": input, "output": 0 } } });
    bus.call("chief", "price", price("big-*", 2.0));
    spend(&mut bus, "ana", "Big-1", 1_000_000);
    spend(&mut bus, "ana", "small", 1_000_000);
    bus.call("chief", "limit", json!({ "unit": "usd", "period": "month", "limit": 3 }));
    assert_eq!(total(&mut bus), json!([2_000_000, 2.0, 1_000_000]));
    assert_eq!(sent_messages(&mut bus), ["mail chief"]);

    bus.call("chief", "price", price("*", 1.0));
    assert_eq!(total(&mut bus), json!([2_000_000, 3.0, 0]));
    assert_eq!(sent_messages(&mut bus), ["raise", "stop crew"]);

    // Both keep their cost when the prices change again.
    bus.call("chief", "price", json!({ "models": { "*": { "input": 9, "output": 9 }, "big-*": null } }));
    bus.fail_over();
    assert_eq!(total(&mut bus), json!([2_000_000, 3.0, 0]));
    assert_eq!(bus.call("chief", "budgets", json!({}))["budgets"][0]["spent"], 3.0);
}

#[test]
fn a_budget_lets_go_when_a_better_report_of_the_same_calls_costs_less() {
    let mut bus = start();
    bus.call("chief", "limit", json!({ "unit": "usd", "period": "month", "limit": 1 }));
    spend(&mut bus, "ana", "claude-haiku-4-5", 2_000_000);
    assert_eq!(sent_messages(&mut bus), ["raise", "stop crew"]);

    let usage = json!({ "tokens_in": 2_000_000, "tokens_cache_read": 2_000_000 });
    report_from_worker(&mut bus, json!({ "usage": usage, "model": "claude-haiku-4-5-20251001" }));
    assert_eq!(total(&mut bus), json!([2_000_000, 0.2, 0]));
    assert_eq!(sent_messages(&mut bus), ["clear", "resume crew"]);
}

#[test]
fn the_reply_to_a_report_says_when_a_budget_of_its_agent_its_task_or_the_crew_is_spent() {
    for (payer, who) in
        [(json!({ "agent_id": "ana" }), "ana"), (json!({ "task_id": "t-1" }), "t-1"), (json!({}), "the crew")]
    {
        let mut bus = start();
        let mut budget = payer;
        budget["unit"] = json!("tokens");
        budget["period"] = json!("total");
        budget["limit"] = json!(100);
        bus.call("chief", "limit", budget);
        begin_attempt(&mut bus, "ana", "t-1", 1);

        // Cached tokens count like any others.
        let request = json!({ "samples": [{ "usage": { "tokens_in": 60, "tokens_cache_read": 50 } }] });
        assert_eq!(bus.call("ana", "record", request.clone())["over_budget"], Value::Null);
        assert_eq!(
            bus.call("ana", "record", request)["over_budget"],
            format!("{who} has used 120 tokens of 100 tokens")
        );
    }
}

#[test]
fn parts_that_exceed_their_whole_are_refused_unless_a_worker_passes_them_on() {
    let mut bus = start();
    let sample = json!({ "usage": { "tokens_in": 10, "tokens_cache_read": 8, "tokens_cache_write": 8 } });
    assert_eq!(bus.call_outcome("ana", "record", json!({ "samples": [sample] })), "invalid");

    report_from_worker(&mut bus, sample);
    let total = &bus.call("ana", "cost", json!({}))["total"];
    assert_eq!([&total["tokens_in"], &total["tokens_cache_read"], &total["tokens_cache_write"]], [10, 8, 2]);
}

#[test]
fn the_cost_of_tasks_follows_each_attempts_latest_outcome() {
    let mut bus = start();
    bus.call("chief", "limit", json!({ "task_id": "t-1", "unit": "usd", "period": "total", "limit": 99 }));
    let costing = |model: &str, usd: f64| json!({ "usage": { "tokens_in": 1, "cost_usd": usd }, "model": model, "task_id": "t-1" });
    let record = |bus: &mut Bus, agent: &str, sample: Value| {
        bus.call(agent, "record", json!({ "samples": [sample], "from_wrapper": true }));
    };

    begin_attempt(&mut bus, "ana", "t-1", 1);
    record(&mut bus, "ana", costing("cheap", 0.5));
    end_attempt(&mut bus, "t-1");
    set_outcome(&mut bus, 1, AttemptOutcome::Rejected);
    begin_attempt(&mut bus, "ana", "t-2", 2);
    // This call's report comes after its attempt has ended, and after the next has begun.
    record(&mut bus, "ana", costing("cheap", 0.5));

    begin_attempt(&mut bus, "bo", "t-1", 3);
    record(&mut bus, "bo", costing("dear", 4.0));
    record(&mut bus, "bo", costing("helper", 1.0));
    end_attempt(&mut bus, "t-1");
    let mut review = costing("critic", 0.25);
    review["kind"] = json!("review");
    record(&mut bus, "judy", review);
    set_outcome(&mut bus, 3, AttemptOutcome::Passed);

    let rows = |bus: &mut Bus, list: &str| -> Vec<Value> {
        let columns = ["agent_id", "model", "accepted", "rejected", "cost_usd", "rejected_usd", "review_usd"];
        let reply = bus.call("bo", "tasks", json!({ "task_id": "t-1" }));
        reply[list].as_array().unwrap().iter().map(|row| columns.map(|column| row[column].clone()).into()).collect()
    };
    let of_ana = json!(["ana", "cheap", 0, 1, 1.0, 1.0, 0.0]);
    assert_eq!(rows(&mut bus, "workers"), [of_ana, json!(["bo", "dear", 1, 0, 5.25, 0.0, 0.25])]);
    assert_eq!(rows(&mut bus, "tasks"), [json!(["bo", "dear", 1, 1, 6.25, 1.0, 0.25])]);

    set_outcome(&mut bus, 3, AttemptOutcome::Rejected);
    bus.fail_over();
    assert_eq!(rows(&mut bus, "tasks"), [json!(["bo", "dear", 0, 2, 6.25, 6.0, 0.25])]);
}

#[test]
fn a_long_list_of_tasks_comes_in_pages_even_across_a_change_of_leader() {
    let mut bus = start();
    for batch in [0..600, 600..1_200] {
        let sample = |number| json!({ "usage": { "tokens_in": 1 }, "task_id": format!("t-{number}"), "fence": number });
        bus.call("ana", "record", json!({ "samples": batch.map(sample).collect::<Vec<_>>() }));
    }

    let first = bus.call("ana", "tasks", json!({}));
    let second = bus.call("ana", "tasks", json!({ "cursor": first["cursor"] }));
    bus.fail_over();
    let third = bus.call("ana", "tasks", json!({ "cursor": second["cursor"] }));
    assert_eq!(third["cursor"], Value::Null);

    let rows = [&first, &second, &third].into_iter().flat_map(|page| page["tasks"].as_array().unwrap());
    let ids: Vec<_> = rows.map(|row| row["task_id"].as_str().unwrap()).collect();
    assert_eq!(ids, (0..1_200).rev().map(|number| format!("t-{number}")).collect::<Vec<_>>());
}

#[test]
fn the_bus_is_no_worker() {
    let mut bus = start();
    begin_attempt(&mut bus, "bus-delegation", "t-1", 1);
    bus.advance_ms(1_000);
    end_attempt(&mut bus, "t-1");
    assert_eq!(bus.call("ana", "cost", json!({ "by": ["agent"] }))["rows"], json!([]));
}

#[test]
fn an_agent_with_no_run_loses_no_later_usage_and_spends_no_other_tasks_budget() {
    let mut bus = start();
    bus.call("chief", "limit", json!({ "task_id": "t-7", "unit": "tokens", "period": "total", "limit": 10 }));
    report_from_worker(&mut bus, json!({ "usage": { "tokens_in": 100 }, "task_id": "t-7" }));

    bus.suspend_ms(3_600_000);
    spend(&mut bus, "ana", "m", 50);
    assert_eq!(total(&mut bus), json!([150, null, 150]));
    assert_eq!(sent_messages(&mut bus), NO_MESSAGES);
}

#[test]
fn a_budget_warns_then_stops_and_lets_go_when_it_is_extended_or_its_period_ends() {
    let mut bus = start();
    for (period, limit) in [("day", 100), ("month", 9_000)] {
        bus.call("chief", "limit", json!({ "agent_id": "ana", "unit": "tokens", "period": period, "limit": limit }));
    }
    for (agent, tokens, expected) in [
        ("bo", 500, &[][..]),
        ("ana", 79, &[]),
        ("ana", 1, &["mail ana", "mail chief"]),
        ("ana", 1, &[]),
        ("ana", 219, &["raise", "stop ana"]),
    ] {
        spend(&mut bus, agent, "m", tokens);
        assert_eq!(sent_messages(&mut bus), expected);
    }

    bus.fail_over();
    let extended = bus.call("chief", "amend", json!({ "id": "agent/ana/tokens/day", "change": "extend" }));
    assert_eq!(extended["budgets"][0]["extra"], json!(300.0));
    assert_eq!(sent_messages(&mut bus), ["clear", "resume ana"]);
    spend(&mut bus, "ana", "m", 100);
    assert_eq!(sent_messages(&mut bus), ["raise", "stop ana"]);

    bus.suspend_ms(DAY_MS);
    assert_eq!(sent_messages(&mut bus), ["clear", "resume ana"]);
    let list = bus.call("bo", "budgets", json!({}));
    let daily = &list["budgets"][0];
    let monthly = &list["budgets"][1];
    assert_eq!(daily["spent"], 0.0);
    assert_eq!(daily["extra"], 0.0);
    assert_eq!(monthly["spent"], 400.0);
}

#[test]
fn running_time_stops_a_task_while_it_runs_and_a_sleep_hardly_counts() {
    let mut bus = start();
    begin_attempt(&mut bus, "ana", "t-1", 1);
    bus.call("chief", "limit", json!({ "task_id": "t-1", "unit": "ms", "period": "total", "limit": 2_000 }));

    bus.advance_ms(1_500);
    assert_eq!(sent_messages(&mut bus), NO_MESSAGES);
    bus.advance_ms(700);
    assert_eq!(sent_messages(&mut bus), ["mail chief", "raise", "stop task"]);

    spend(&mut bus, "ana", "m", 5);
    bus.suspend_ms(DAY_MS);
    end_attempt(&mut bus, "t-1");
    let row = &bus.call("bo", "cost", json!({ "by": ["task"] }))["rows"][0];
    assert_eq!(row["task_id"], "t-1");
    assert_eq!(row["tokens_in"], 5);
    assert!(row["running_ms"].as_u64().unwrap() < 125_000, "{row}");
}

#[test]
fn a_definitions_budget_follows_the_definition_and_overage_only_warns() {
    let mut bus = start();
    define_budget(&mut bus, json!({ "intervalUnit": "month", "capCents": 0, "allowOverage": true }));
    assert_eq!(sent_messages(&mut bus), ["mail ana", "mail chief"]);

    define_budget(&mut bus, json!({ "intervalUnit": "unlimited", "capCents": 0 }));
    assert_eq!(sent_messages(&mut bus), ["raise", "stop ana"]);

    define_budget(&mut bus, Value::Null);
    assert_eq!(sent_messages(&mut bus), ["clear", "resume ana"]);
}

#[test]
fn a_manifests_budget_in_another_currency_follows_the_table() {
    let mut bus = start();
    define_budget(&mut bus, json!({ "intervalUnit": "month", "capCents": 1000, "currency": "EUR" }));
    for rate in [1.25, 1.5] {
        bus.call("chief", "price", json!({ "currencies": { "EUR": rate } }));
        assert_eq!(bus.call("chief", "budgets", json!({}))["budgets"][0]["limit"], 10.0 * rate);
    }
}
