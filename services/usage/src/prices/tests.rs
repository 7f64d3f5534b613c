//! Which price a model gets, and what its tokens then cost. The figures are those of models whose prices have settled,
//! so that a newer table leaves them as they are.

use crewbus_protocol::usage::{PriceTable, Totals};
use serde_json::{Value, json};

use super::{OwnerPrices, built_in};
use crate::{
    rows::with_later_price,
    tests::{Bus, report_from_worker, start},
};

fn cost_usd(bus: &mut Bus) -> Value {
    bus.call("ana", "cost", json!({}))["total"]["cost_usd"].clone()
}

fn cost_of_sample(sample: Value) -> Value {
    let mut bus = start();
    report_from_worker(&mut bus, sample);
    cost_usd(&mut bus)
}

/// 10,000 tokens of plain input, 80,000 read from the cache, 10,000 written to it, and 1,000 of output.
fn cached_call(model: &str) -> Value {
    let usage = json!({
        "tokens_in": 100_000,
        "tokens_cache_read": 80_000,
        "tokens_cache_write": 10_000,
        "tokens_out": 1_000,
        "tokens_reasoning": 400,
    });
    json!({ "usage": usage, "model": model })
}

fn with(mut sample: Value, field: &str, value: Value) -> Value {
    sample[field] = value;
    sample
}

#[test]
fn a_model_is_found_under_the_names_that_harnesses_and_clouds_give_it() {
    for (name, id) in [
        ("claude-sonnet-4-5-20250929", "claude-sonnet-4-5"),
        ("claude-sonnet-4-5-20250929[1m]", "claude-sonnet-4-5"),
        ("claude-sonnet-4-20250514", "claude-sonnet-4-0"),
        ("claude-opus-4-1-20250805", "claude-opus-4-1"),
        ("claude-sonnet-4-5@20250929", "claude-sonnet-4-5"),
        ("claude-3-5-sonnet-v2@20241022", "claude-3-5-sonnet"),
        ("anthropic/claude-sonnet-4.5", "claude-sonnet-4-5"),
        ("openrouter/anthropic/claude-haiku-4.5", "claude-haiku-4-5"),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "regional.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        (
            "arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-sonnet-4-5-20250929-v1:0",
            "global.anthropic.claude-sonnet-4-5-20250929-v1:0",
        ),
        ("gpt-5-codex", "gpt-5"),
        ("openai/gpt-4o-mini-2024-07-18", "gpt-4o-mini"),
        ("gpt-4o-2024-05-13", "gpt-4o-2024-05-13"),
        ("models/gemini-2.5-pro", "gemini-2.5-pro"),
        ("gemini-2.0-flash-001", "gemini-2.0-flash"),
        ("publishers/google/models/gemini-2.5-flash-lite", "gemini-2.5-flash-lite"),
    ] {
        assert_eq!(built_in::find(name).map(|model| model.id.as_str()), Some(id), "{name}");
    }
}

#[test]
fn a_name_that_only_resembles_a_models_or_that_a_local_model_could_have_gets_no_price() {
    for name in [
        "",
        "sonnet",
        "claude-opus-4-99",
        "claude-sonnet-4-5-distill",
        "gpt-5-tiny",
        "anthropic/claude-haiku-4.5:free",
        "ollama/gpt-4o",
        "hf.co/someone/gpt-4o",
        "gpt-oss-20b",
        "openai/gpt-oss-120b",
        "gpt-oss:20b",
        "deepseek-r1",
        "mistral",
        "google/gemma-3",
        "llama3.2:latest",
        "模型-v1",
    ] {
        assert!(built_in::find(name).is_none(), "{name}");
    }
    assert_eq!(cost_of_sample(with(cached_call("gpt-4o"), "local", json!(true))), Value::Null);
}

#[test]
fn each_kind_has_its_own_rate() {
    // At 3, 0.30, 3.75 and 15 dollars for a million, and 6 for writes that are kept for an hour.
    let call = cached_call("claude-sonnet-4-5");
    assert_eq!(cost_of_sample(call.clone()), 0.1065);
    assert_eq!(cost_of_sample(with(call, "tokens_cache_write_1h", json!(4_000))), 0.1155);
}

#[test]
fn a_long_context_is_priced_by_the_call_and_not_by_the_sum() {
    let call = |tokens_in: u64| json!({ "usage": { "tokens_in": tokens_in }, "model": "claude-sonnet-4-5" });
    assert_eq!(cost_of_sample(call(300_000)), 1.8);
    assert_eq!(cost_of_sample(call(1_000_000)), 3.0);

    let mut bus = start();
    bus.call("ana", "record", json!({ "samples": [call(150_000), call(150_000)], "from_wrapper": true }));
    assert_eq!(cost_usd(&mut bus), 0.9);
}

#[test]
fn the_owners_price_beats_a_harnesss_estimate_which_beats_the_built_in_price() {
    let estimate = json!({ "usage": { "cost_usd": 0.5 }, "model": "claude-sonnet-4-5" });
    let mut bus = start();
    report_from_worker(&mut bus, cached_call("claude-sonnet-4-5"));
    report_from_worker(&mut bus, estimate.clone());
    assert_eq!(cost_usd(&mut bus), 0.5);

    // A third of the list price, so the cache rates that are left out are a third of theirs.
    let mut bus = start();
    bus.call("chief", "price", json!({ "models": { "claude-*": { "input": 1, "output": 5 } } }));
    report_from_worker(&mut bus, cached_call("claude-sonnet-4-5"));
    report_from_worker(&mut bus, estimate);
    assert_eq!(cost_usd(&mut bus), 0.0355);

    // An amount that someone has entered stands.
    let entered = json!({ "usage": { "tokens_in": 5, "cost_usd": 1 }, "model": "claude-sonnet-4-5" });
    bus.call("bo", "record", json!({ "samples": [entered] }));
    assert_eq!(cost_usd(&mut bus), 1.0355);
}

#[test]
fn a_record_keeps_the_price_of_its_day_and_one_with_no_price_takes_the_first_that_follows() {
    let mut bus = start();
    let set_price = |bus: &mut Bus, price: Value| bus.call("chief", "price", json!({ "models": { "*": price } }));
    report_from_worker(&mut bus, cached_call("claude-sonnet-4-5"));
    report_from_worker(&mut bus, with(cached_call("mine"), "subscription", json!(true)));

    set_price(&mut bus, json!({ "input": 10, "output": 0, "cache_read": 0 }));
    assert_eq!(cost_usd(&mut bus), 0.3065);
    set_price(&mut bus, Value::Null);
    report_from_worker(&mut bus, cached_call("mine"));
    assert_eq!(cost_usd(&mut bus), 0.3065);

    set_price(&mut bus, json!({ "input": 20, "output": 0 }));
    let total = &bus.call("ana", "cost", json!({}))["total"];
    assert_eq!([&total["cost_usd"], &total["estimated_usd"]], [2.3065, 0.2]);
}

#[test]
fn totals_of_an_earlier_release_get_its_last_prices_and_no_built_in_one() {
    let totals: Totals = serde_json::from_value(json!({ "tokens_in": 1_000_000 })).unwrap();
    let table = |input: f64| -> PriceTable {
        serde_json::from_value(json!({ "models": { "gpt-*": { "input": input, "output": 0 } }, "currencies": {} }))
            .unwrap()
    };
    let mut prices = OwnerPrices::default();
    assert_eq!(with_later_price(totals, "gpt-4o", None, &prices).cost_usd(), None);

    prices.set(table(1.0), 0);
    prices.set(table(2.0), 0);
    prices.set(table(3.0), 1);
    assert_eq!(with_later_price(totals, "gpt-4o", None, &prices).cost_usd(), Some(2.0));
}
