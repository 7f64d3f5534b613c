//! The many ways in which harnesses, gateways and clouds spell one model's name.

/// What may stand before a model's name, with a `/`, and leave its price as it is.
const HOSTED_PREFIXES: [&str; 19] = [
    "anthropic",
    "azure",
    "bedrock",
    "claude",
    "converse",
    "deepseek",
    "gemini",
    "google",
    "google-vertex",
    "google-vertex-anthropic",
    "amazon-bedrock",
    "mistral",
    "models",
    "openai",
    "openrouter",
    "vertex",
    "vertex_ai",
    "x-ai",
    "xai",
];

/// Endings that pick a release of a model, and not another model. `#` stands for a digit.
const RELEASE_SUFFIXES: [&str; 7] = [":#", "-v#", "-########", "-####-##-##", "-00#", "-latest", "-customtools"];

/// The names under which a table may list the model, from the most exact to the most general. There is at least one.
pub fn spellings(model: &str) -> Vec<String> {
    // Claude Code adds the size of the context, as in `[1m]`, and Vertex AI puts `@` before the date.
    let without_context = model.split_once('[').map_or(model, |(name, _context)| name);
    let mut name = without_host(without_context).replace('@', "-");

    let mut spellings = Vec::new();
    while let Some(shorter) = RELEASE_SUFFIXES.iter().find_map(|suffix| strip_suffix_pattern(&name, suffix)) {
        let shorter = shorter.to_owned();
        spellings.push(name);
        name = shorter;
    }
    spellings.push(name);
    spellings
}

/// The name without its host and its release. Two reports of one call agree on it more often than on the full name.
pub fn general_name(model: &str) -> String {
    spellings(model).pop().unwrap_or_default()
}

/// A prefix that is not known stays, so that `ollama/…` matches nothing.
fn without_host(model: &str) -> &str {
    let Some((path, name)) = model.rsplit_once('/') else { return model };
    let is_resource_name = ["arn:aws", "projects/", "publishers/"].iter().any(|start| path.starts_with(start));
    if is_resource_name || path.split('/').all(|part| HOSTED_PREFIXES.contains(&part)) { name } else { model }
}

fn strip_suffix_pattern<'a>(name: &'a str, pattern: &str) -> Option<&'a str> {
    let (start, end) = name.split_at_checked(name.len().checked_sub(pattern.len())?)?;
    let fits = |(actual, wanted): (u8, u8)| if wanted == b'#' { actual.is_ascii_digit() } else { actual == wanted };
    end.bytes().zip(pattern.bytes()).all(fits).then_some(start)
}
