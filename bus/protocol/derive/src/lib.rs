//! A stand-in for `#[derive(JsonSchema)]` that generates nothing.
//!
//! `crewbus-protocol` derives `JsonSchema` only in its test build, which writes `schemas/`. The compiler accepts a
//! `#[schemars(..)]` attribute only under a derive that declares it, so every other build uses this one. Without it,
//! each of several hundred attributes would need a `cfg_attr` of its own.

use proc_macro::TokenStream;

/// Accepts `#[schemars(..)]` attributes on a type and its fields, and ignores them.
#[proc_macro_derive(IgnoreSchemaAttributes, attributes(schemars))]
pub fn ignore_schema_attributes(_item: TokenStream) -> TokenStream {
    TokenStream::new()
}
