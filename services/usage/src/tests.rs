//! Tests of the rules, on a real replica with a clock that the test moves.

use crewbus_protocol::{
    Name, Role, ServiceName,
    definition::Definition,
    service_message::{AgentChange, ServiceMessage},
    usage::{Channel, Sample, TokenCounts, TokenUsage},
};
use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use crate::Usage;

type Bus = TestService<Usage>;

const DAY_MS: u64 = 86_400_000;
const NO_MESSAGES: [&str; 0] = [];

fn start() -> Bus {
    TestService::new(&[("ana", Role::Agent), ("bo", Role::Agent)])
}

#[track_caller]
fn spend(bus: &mut Bus, agent: &str, model: &str, tokens: u64) {
    let samples = [json!({ "usage": { "tokens_in": tokens }, "model": model })];
    assert_eq!(bus.call_outcome(agent, "record", json!({ "samples": samples })), "ok");
}

/// Reports a sample for `ana`, as her worker does when a command ends.
fn report_from_worker(bus: &mut Bus, sample: Value) {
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
fn the_table_prices_tokens_until_their_cost_is_reported() {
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

    report_from_worker(&mut bus, json!({ "usage": { "tokens_in": 2_000_000, "cost_usd": 0.5 } }));
    assert_eq!(total(&mut bus), json!([2_000_000, 0.5, 0]));
    assert_eq!(sent_messages(&mut bus), ["clear", "resume crew"]);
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
    let worker_changed =
        |agent| ServiceMessage::TaskWorkerChanged { task_id: "t-1".parse().unwrap(), agent, fence: None };
    bus.deliver_message(ServiceName::Delegation, worker_changed(Some("ana".parse().unwrap())));
    bus.call("chief", "limit", json!({ "task_id": "t-1", "unit": "ms", "period": "total", "limit": 2_000 }));

    bus.advance_ms(1_500);
    assert_eq!(sent_messages(&mut bus), NO_MESSAGES);
    bus.advance_ms(700);
    assert_eq!(sent_messages(&mut bus), ["mail chief", "raise", "stop task"]);

    spend(&mut bus, "ana", "m", 5);
    bus.suspend_ms(DAY_MS);
    bus.deliver_message(ServiceName::Delegation, worker_changed(None));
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
