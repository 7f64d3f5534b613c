//! Generates `subjects.md`: a written preface, a table of each service's verbs, and a table of events.

use serde_json::Value;

use super::{ServiceApi, schemas};
use crate::{
    Role,
    verb::{ANYONE, MEMBERS, MEMBERS_AND_GUESTS, ReplyMode, VerbSpec},
};

const PREFACE: &str = include_str!("subjects-preface.md");

const VERBS_HEADER: &str = "\
| Subject | What it does | Body | Reply | Who |
|---|---|---|---|---|
";

const EVENTS_HEADER: &str = "
## Events

Each event has the fields of [`event.json`](schemas/event.json), and those of its own kind.

| Service | Kinds |
|---|---|
";

pub fn page(services: &[ServiceApi]) -> String {
    let mut page = PREFACE.to_owned();
    for service in services {
        page += &format!("\n### {}\n\n{VERBS_HEADER}", service.name);
        for spec in service.verbs {
            page += &verb_row(spec);
        }
    }

    page += EVENTS_HEADER;
    for service in services {
        if let Some(events) = &service.events_schema {
            let file = schemas::events_file(service.name);
            page += &format!("| [{}]({file}) | `{}` |\n", service.name, event_kinds(events).join("` `"));
        }
    }
    page
}

fn verb_row(spec: &VerbSpec) -> String {
    let request = (spec.schema_source.request)();
    let reply = (spec.schema_source.reply)();

    let footnote = if spec.reply_mode == ReplyMode::Deduplicated { " ¹" } else { "" };
    let subject = format!("[`{}`]({}){footnote}", spec.subject_path(), spec.schema_source.request_file);
    let description = request["description"].as_str().expect("each verb has a doc comment").replace('\n', " ");
    let body = request_fields(&request);
    let reply = format!("[{}]({})", reply_fields(&reply), schemas::reply_file(spec));
    format!("| {subject} | {description} | {body} | {reply} | {} |\n", allowed_senders(spec))
}

fn allowed_senders(spec: &VerbSpec) -> String {
    match spec.roles {
        ANYONE => "anyone".to_owned(),
        MEMBERS => "members".to_owned(),
        MEMBERS_AND_GUESTS => "members, guests".to_owned(),
        roles => roles.iter().chain([&Role::Chief]).map(|role| role.as_str()).collect::<Vec<_>>().join(", "),
    }
}

/// A request's fields in backticks, with a `?` after each optional one.
fn request_fields(schema: &Value) -> String {
    let mut fields = Vec::new();
    for name in field_names(schema) {
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
        fields.push(if is_required { format!("`{name}`") } else { format!("`{name}?`") });
    }
    fields.join(" ")
}

/// A reply's fields in backticks.
fn reply_fields(schema: &Value) -> String {
    field_names(schema).map(|name| format!("`{name}`")).collect::<Vec<_>>().join(" ")
}

fn field_names(schema: &Value) -> impl Iterator<Item = &String> {
    schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys())
}

fn event_kinds(schema: &Value) -> Vec<&str> {
    let variants = schema["oneOf"].as_array().expect("events are an enum");
    variants.iter().filter_map(|variant| variant["properties"]["kind"]["const"].as_str()).collect()
}
