use crewbus_protocol::{
    Role, ServiceName,
    definition::Definition,
    service_message::{AgentChange, ServiceMessage},
    usage::{Channel, Sample, TokenUsage},
};
use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use crate::Usage;

const DAY_MS: u64 = 86_400_000;

fn bus() -> TestService<Usage> {
    TestService::new(&[("ana", Role::Agent), ("bo", Role::Agent)])
}

fn spend(bus: &mut TestService<Usage>, agent: &str, model: &str, tokens: u64) {
    let samples = [json!({ "usage": { "tokens_in": tokens }, "model": model })];
    assert_eq!(bus.call_outcome(agent, "record", json!({ "samples": samples })), "ok");
}

fn total(bus: &mut TestService<Usage>) -> Value {
    let total = &bus.call("ana", "cost", json!({}))["total"];
    json!([total["tokens_in"], total["cost_usd"], total["unpriced_tokens"]])
}

/// What the other services were told, in short and sorted, since each has an outbox of its own.
fn told(bus: &mut TestService<Usage>) -> Vec<String> {
    let brief = |tell| match tell {
        ServiceMessage::DeliverMail(mail) => format!("mail {}", mail.to_agent),
        ServiceMessage::ForwardedRequest { verb, body, .. } if verb == "halt" => {
            format!("halt {}", body["reason"].is_string())
        }
        ServiceMessage::ForwardedRequest { verb, .. } => verb,
        ServiceMessage::OverBudget { name, reason } => {
            format!("{} {name}", if reason.is_some() { "stop" } else { "free" })
        }
        ServiceMessage::ClearAlarm { .. } => "clear".to_owned(),
        other => panic!("{other:?}"),
    };
    let mut all = Vec::from_iter(bus.take_sent_messages().into_iter().map(brief));
    all.sort();
    all
}

#[test]
fn what_three_channels_tell_of_one_run_is_counted_once() {
    let (mut bus, agent) = (bus(), "ana".parse::<crewbus_protocol::Name>().unwrap());
    let used = |tokens_in, cost_usd| TokenUsage { tokens_in, tokens_out: 0, cost_usd };
    let samples = vec![Sample { usage: used(60, None), ..Sample::default() }];
    bus.deliver_message(
        ServiceName::Status,
        ServiceMessage::UsageReported { agent: agent.clone(), channel: Channel::Traces, samples },
    );
    for tokens in [50, 100, 100] {
        bus.deliver_message(
            ServiceName::Status,
            ServiceMessage::MeterReading { agent: agent.clone(), meter: "ana 1".into(), used: used(tokens, None) },
        );
    }
    assert_eq!(total(&mut bus), json!([100, null, 100]));
    bus.call("ana", "record", json!({ "samples": [{ "usage": used(100, Some(0.25)) }], "from_wrapper": true }));
    assert_eq!(total(&mut bus), json!([100, 0.25, 0]));
    bus.announce("ana", AgentChange::RunStarted("2".parse().unwrap()));
    spend(&mut bus, "ana", "other", 30);
    assert_eq!(total(&mut bus), json!([130, 0.25, 30]));
}

#[test]
fn the_table_prices_tokens_until_their_cost_is_reported() {
    let mut bus = bus();
    let price = |name: &str, input: f64| json!({ "models": { name: { "input": input, "output": 0 } } });
    bus.call("chief", "price", price("big-*", 2.0));
    spend(&mut bus, "ana", "Big-1", 1_000_000);
    spend(&mut bus, "ana", "small", 1_000_000);
    bus.call("chief", "limit", json!({ "unit": "usd", "period": "month", "limit": 3 }));
    assert_eq!((total(&mut bus), told(&mut bus)), (json!([2_000_000, 2.0, 1_000_000]), vec!["mail chief".to_owned()]));
    bus.call("chief", "price", price("*", 1.0));
    assert_eq!(
        (total(&mut bus), told(&mut bus)),
        (json!([2_000_000, 3.0, 0]), vec!["raise".to_owned(), "stop crew".to_owned()])
    );
    let whole = json!({ "usage": { "tokens_in": 2_000_000, "cost_usd": 0.5 } });
    bus.call("ana", "record", json!({ "samples": [whole], "from_wrapper": true }));
    assert_eq!(
        (total(&mut bus), told(&mut bus)),
        (json!([2_000_000, 0.5, 0]), vec!["clear".to_owned(), "free crew".to_owned()])
    );
}

#[test]
fn an_agent_with_no_run_loses_no_later_usage_and_spends_no_other_tasks_budget() {
    let mut bus = bus();
    bus.call("chief", "limit", json!({ "task_id": "t-7", "unit": "tokens", "period": "total", "limit": 10 }));
    let sample = json!({ "usage": { "tokens_in": 100 }, "task_id": "t-7" });
    bus.call("ana", "record", json!({ "samples": [sample], "from_wrapper": true }));
    bus.suspend_ms(3_600_000);
    spend(&mut bus, "ana", "m", 50);
    assert_eq!((total(&mut bus), told(&mut bus).len()), (json!([150, null, 150]), 0));
}

#[test]
fn a_budget_warns_then_stops_and_lets_go_when_it_is_extended_or_its_period_ends() {
    let mut bus = bus();
    for period in ["day", "month"] {
        bus.call("chief", "limit", json!({ "agent_id": "ana", "unit": "tokens", "period": period, "limit": if period == "day" { 100 } else { 9_000 } }));
    }
    for (agent, tokens, expected) in [
        ("bo", 500, &[][..]),
        ("ana", 79, &[]),
        ("ana", 1, &["mail ana", "mail chief"]),
        ("ana", 1, &[]),
        ("ana", 219, &["raise", "stop ana"]),
    ] {
        spend(&mut bus, agent, "m", tokens);
        assert_eq!(told(&mut bus), expected);
    }
    bus.fail_over();
    let extended = bus.call("chief", "amend", json!({ "id": "agent/ana/tokens/day", "change": "extend" }));
    assert_eq!(
        (&extended["budgets"][0]["extra"], told(&mut bus)),
        (&json!(300.0), vec!["clear".to_owned(), "free ana".to_owned()])
    );
    spend(&mut bus, "ana", "m", 100);
    assert_eq!(told(&mut bus), ["raise", "stop ana"]);
    bus.suspend_ms(DAY_MS);
    assert_eq!(told(&mut bus), ["clear", "free ana"]);
    let budgets = &bus.call("bo", "budgets", json!({}))["budgets"];
    assert_eq!([&budgets[0]["spent"], &budgets[0]["extra"], &budgets[1]["spent"]], [0.0, 0.0, 400.0]);
}

#[test]
fn running_time_stops_a_task_while_it_runs_and_a_sleep_hardly_counts() {
    let mut bus = bus();
    let working =
        |id: &str| ServiceMessage::TaskWorkerChanged { task_id: id.parse().unwrap(), agent: "ana".parse().ok() };
    bus.deliver_message(ServiceName::Delegation, working("t-1"));
    bus.call("chief", "limit", json!({ "task_id": "t-1", "unit": "ms", "period": "total", "limit": 2_000 }));
    bus.advance_ms(1_500);
    assert_eq!(told(&mut bus).len(), 0);
    bus.advance_ms(700);
    assert_eq!(told(&mut bus), ["halt true", "mail chief", "raise"]);
    spend(&mut bus, "ana", "m", 5);
    bus.suspend_ms(DAY_MS);
    bus.deliver_message(
        ServiceName::Delegation,
        ServiceMessage::TaskWorkerChanged { task_id: "t-1".parse().unwrap(), agent: None },
    );
    let row = &bus.call("bo", "cost", json!({ "by": ["task"] }))["rows"][0];
    assert!(row["task_id"] == "t-1" && row["tokens_in"] == 5 && row["running_ms"].as_u64() < Some(125_000), "{row}");
}

#[test]
fn a_definitions_budget_follows_the_definition_and_overage_only_warns() {
    let mut bus = bus();
    let mut define = |budget: Value| {
        let definition: Definition = serde_json::from_value(json!({ "agent_id": "ana", "budget": budget })).unwrap();
        bus.announce("ana", AgentChange::RightsChanged(Box::new(definition.rights())));
        told(&mut bus)
    };
    assert_eq!(
        define(json!({ "intervalUnit": "month", "capCents": 0, "allowOverage": true })),
        ["mail ana", "mail chief"]
    );
    assert_eq!(define(json!({ "intervalUnit": "unlimited", "capCents": 0 })), ["raise", "stop ana"]);
    assert_eq!(define(Value::Null), ["clear", "free ana"]);
}

#[test]
fn a_manifests_budget_in_another_currency_follows_the_table() {
    let (mut bus, budget) = (bus(), json!({ "intervalUnit": "month", "capCents": 1000, "currency": "EUR" }));
    let definition: Definition = serde_json::from_value(json!({ "agent_id": "ana", "budget": budget })).unwrap();
    bus.announce("ana", AgentChange::RightsChanged(Box::new(definition.rights())));
    for rate in [1.25, 1.5] {
        bus.call("chief", "price", json!({ "currencies": { "EUR": rate } }));
        assert_eq!(bus.call("chief", "budgets", json!({}))["budgets"][0]["limit"], 10.0 * rate);
    }
}
