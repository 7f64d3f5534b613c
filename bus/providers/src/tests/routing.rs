//! Tests of how a call that leaves out its provider or its model gets them.

use crate::{
    Preference,
    environment::Environment,
    routing::Router,
    settings::{Entries, Entry},
};

/// `tables` are those of the settings, where `!` marks the default. `definition` is `runtime/provider/model`.
fn route(tables: &[&str], keys: &[&str], definition: &str, target: &str) -> String {
    let to_entry = |name: &&str| (name.replace('!', ""), Entry { default: name.ends_with('!'), ..Entry::default() });
    let entries: Entries = tables.iter().map(to_entry).collect();
    let environment: Environment = keys.iter().map(|name| (name.into(), super::KEY.into())).collect();
    let part = |index| definition.split('/').nth(index).filter(|part| !part.is_empty()).map(str::to_owned);
    let preference = Preference { runtime: part(0), provider: part(1), model: part(2) };

    let router = Router { entries: &entries, environment: &environment };
    match router.route(target, &preference) {
        Some(route) => format!("{}:{}", route.provider, route.model.unwrap_or_default()),
        None => "none".to_owned(),
    }
}

#[test]
fn a_definition_supplies_what_a_call_leaves_out_and_its_model_goes_to_no_other_provider() {
    for (definition, target, expected) in [
        ("/ollama/qwen3:8b", "", "ollama:qwen3:8b"),
        ("/ollama/small", "ollama", "ollama:small"),
        ("/ollama/small", "ollama:big", "ollama:big"),
        ("/ollama/small", ":big", "ollama:big"),
        ("/ollama/small", "openai", "openai:"),
        ("/anthropic/opus", "", "claude:opus"),
        ("/anthropic/opus", "claude", "claude:opus"),
        ("codex//gpt", "", "codex-cli:gpt"),
        ("python//small", "", "own:small"),
        ("python//small", "own", "own:"),
        ("//", "", "own:"),
    ] {
        assert_eq!(route(&["own"], &[], definition, target), expected, "{definition} {target}");
    }
    assert_eq!(route(&["anthropic"], &[], "/anthropic/", ""), "anthropic:", "the owner's own table wins");
}

#[test]
fn the_default_is_the_marked_provider_or_the_only_one() {
    for (tables, keys, expected) in [
        (&["a", "b!"][..], &["OPENAI_API_KEY"][..], "b:"),
        (&["a"], &["OPENAI_API_KEY"], "a:"),
        (&["a", "b"], &["OPENAI_API_KEY"], "none"),
        (&[], &["OPENAI_API_KEY"], "openai:"),
        (&[], &["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], "none"),
        (&[], &[], "none"),
    ] {
        assert_eq!(route(tables, keys, "//", ""), expected, "{tables:?} {keys:?}");
    }
}
