//! Generates `schemas/` and `subjects.md`.

use std::{collections::BTreeMap, fmt::Write};

use serde_json::Value;

use crate::{
    Refusal, Role, a2a, access, conversation, delegation, escalation, eval, invoker, lease, ledger, mail, memory, ofp,
    prompts, registry, runner, schema, status, tools, usage,
    verb::{ANYONE, Answered, MEMBERS, MEMBERS_AND_GUESTS, Requests, Spec},
};

fn specs() -> Vec<&'static Spec> {
    let services = [
        mail::Request::specs(),
        status::Request::specs(),
        escalation::Request::specs(),
        lease::Request::specs(),
        delegation::Request::specs(),
        memory::Request::specs(),
        registry::Request::specs(),
        usage::Request::specs(),
        tools::Request::specs(),
        invoker::Request::specs(),
        runner::Request::specs(),
        conversation::Request::specs(),
        prompts::Request::specs(),
        eval::Request::specs(),
        a2a::Request::specs(),
        ofp::Request::specs(),
        access::Request::specs(),
        ledger::Request::specs(),
    ];
    services.concat()
}

fn events() -> [(&'static str, Value); 15] {
    [
        ("access", schema::of::<access::Event>()),
        ("registry", schema::of::<registry::Event>()),
        ("lease", schema::of::<lease::Event>()),
        ("delegation", schema::of::<delegation::Event>()),
        ("mail", schema::of::<mail::Event>()),
        ("escalation", schema::of::<escalation::Event>()),
        ("memory", schema::of::<memory::Event>()),
        ("status", schema::of::<status::Event>()),
        ("usage", schema::of::<usage::Event>()),
        ("tools", schema::of::<tools::Event>()),
        ("conversation", schema::of::<conversation::Event>()),
        ("prompts", schema::of::<prompts::Event>()),
        ("eval", schema::of::<eval::Event>()),
        ("a2a", schema::of::<a2a::Event>()),
        ("ofp", schema::of::<ofp::Event>()),
    ]
}

fn title(schema: &Value) -> &str {
    schema["title"].as_str().expect("a derived schema has its type's name")
}

fn request_file(spec: &Spec) -> String {
    match spec.door {
        Some(_) => format!("schemas/{}.json", title(&spec.schema())),
        None => format!("schemas/{}/{}.json", spec.service, spec.verb),
    }
}

fn reply_file(spec: &Spec) -> String {
    format!("schemas/{}/replies/{}.json", spec.service, title(&(spec.reply_schema)()))
}

/// Every generated file, by its path from the root of the repository.
pub fn files() -> BTreeMap<String, String> {
    let mut schemas = vec![
        ("schemas/error.json".to_owned(), schema::of::<Refusal>()),
        ("schemas/AgentTask.json".to_owned(), schema::of::<crate::role::AgentTask>()),
        ("schemas/agent-definition.json".to_owned(), schema::of::<crate::definition::Definition>()),
        ("schemas/agent-manifest.json".to_owned(), schema::of::<crate::manifest::Manifest>()),
        ("schemas/tool.json".to_owned(), schema::of::<tools::Tool>()),
        ("schemas/event.json".to_owned(), schema::of::<ledger::LoggedEvent>()),
    ];
    for spec in specs() {
        schemas.extend([(request_file(spec), spec.schema()), (reply_file(spec), (spec.reply_schema)())]);
    }
    schemas.extend(events().map(|(service, schema)| (format!("schemas/{service}/events.json"), schema)));
    let texts = schemas.into_iter().map(|(path, schema)| (path, format!("{schema:#}\n")));
    texts.chain([("subjects.md".to_owned(), subjects())]).collect()
}

/// A schema's fields in backticks, the optional ones marked with `?`.
fn fields(schema: &Value, mark_optional: bool) -> String {
    let required = |name: &str| schema["required"].as_array().is_some_and(|names| names.iter().any(|n| n == name));
    let names = schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
    let marked = names.map(|name| format!("`{name}{}`", if mark_optional && !required(name) { "?" } else { "" }));
    marked.collect::<Vec<_>>().join(" ")
}

fn row(spec: &Spec) -> String {
    let request = (spec.request_schema)();
    let who = match spec.roles {
        ANYONE => "anyone".to_owned(),
        MEMBERS => "members".to_owned(),
        MEMBERS_AND_GUESTS => "members, guests".to_owned(),
        roles => roles.iter().chain([&Role::Chief]).map(|role| role.as_str()).collect::<Vec<_>>().join(", "),
    };
    format!(
        "| [`{}`]({}){} | {} | {} | [{}]({}) | {who} |",
        spec.path(),
        request_file(spec),
        if spec.answered == Answered::Once { " ¹" } else { "" },
        request["description"].as_str().unwrap_or_default().replace('\n', " "),
        fields(&request, true),
        fields(&(spec.reply_schema)(), false),
        reply_file(spec),
    )
}

fn subjects() -> String {
    let mut page = include_str!("subjects-preface.md").to_owned();
    for service in specs().chunk_by(|a, b| a.service == b.service) {
        let _ = writeln!(page, "\n### {}\n\n| Subject | What it does | Body | Reply | Who |", service[0].service);
        let _ = writeln!(page, "|---|---|---|---|---|");
        service.iter().for_each(|spec| _ = writeln!(page, "{}", row(spec)));
    }
    page.push_str("\n## Events\n\nEach has the fields of [`event.json`](schemas/event.json) and those of its kind.\n");
    page.push_str("\n| Service | Kinds |\n|---|---|\n");
    for (service, schema) in events() {
        let variants = schema["oneOf"].as_array().into_iter().flatten();
        let kinds: Vec<_> = variants.filter_map(|variant| variant["properties"]["kind"]["const"].as_str()).collect();
        let _ = writeln!(page, "| [{service}](schemas/{service}/events.json) | `{}` |", kinds.join("` `"));
    }
    page
}
