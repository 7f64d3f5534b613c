//! Generates a tool's description and input schema from the struct of its arguments.

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::Value;

/// These keywords cost tokens and tell a model nothing.
const OMITTED_KEYWORDS: [&str; 5] = ["title", "default", "format", "minimum", "additionalProperties"];

pub fn define_tool<Arguments: JsonSchema>(name: &'static str, is_read_only: bool) -> Tool {
    let mut schema = schema_of::<Arguments>();
    let Some(Value::String(doc_comment)) = schema.remove("description") else {
        panic!("the tool {name} has no doc comment");
    };
    schema.entry("properties").or_insert_with(|| JsonObject::new().into());

    let tool = Tool::new(name, doc_comment.replace('\n', " "), schema);
    if is_read_only { tool.with_annotations(ToolAnnotations::new().read_only(true)) } else { tool }
}

fn schema_of<Arguments: JsonSchema>() -> JsonObject {
    let mut settings = SchemaSettings::draft07();
    settings.inline_subschemas = true;
    settings.meta_schema = None;

    let generator = settings.with_transform(RecursiveTransform(simplify)).into_generator();
    let schema = generator.into_root_schema_for::<Arguments>();
    schema.as_object().expect("arguments are an object").clone()
}

fn simplify(schema: &mut Schema) {
    for keyword in OMITTED_KEYWORDS {
        schema.remove(keyword);
    }

    // An optional field has a list of types such as `["string", "null"]`, which some vendors refuse.
    if let Some(Value::Array(types)) = schema.get("type") {
        schema.insert("type".to_owned(), types[0].clone());
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
}
