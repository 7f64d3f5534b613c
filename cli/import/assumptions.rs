//! Reads a registry of assumptions in the format of Thoughtbox: one JSON object on each line.
//!
//! The bus tells evidence that comes from running something apart from evidence that comes from documentation. The file
//! does not: it has a date of verification, and prose. So evidence counts as a run only if its prose says so. Mistaking
//! the documentation for a run is the error that the registry exists to prevent.

use crewbus_local::{
    input::{error_at_line, json_problem},
    time::parse_time,
};
use crewbus_protocol::{
    AssumptionId, Name, Refusal, Timestamp, limits,
    memory::{Assume, Basis, Evidence, ImportedAssumption},
};
use serde::Deserialize;
use serde_json::Value;

/// Evidence comes from a run if it has one of these words, and none of [`NEGATIONS`].
const RUN_WORDS: [&str; 6] = ["empirical", "empirically", "tested", "ran", "reproduced", "observed"];
const NEGATIONS: [&str; 3] = ["not", "never", "untested"];

#[derive(Debug, Default)]
pub struct Registry {
    pub assumptions: Vec<ImportedAssumption>,
    /// How many assumptions were left out because they are retired.
    pub retired: usize,
}

/// One line of the file.
#[derive(Deserialize)]
struct Row {
    id: AssumptionId,
    claim: String,
    category: Option<String>,
    evidence: Option<String>,
    source: Option<String>,
    confidence: Option<f64>,
    created: Option<String>,
    last_verified: Option<String>,
    verification_method: Option<String>,
    failure_history: Option<Vec<Value>>,
    status: Option<String>,
    blast_radius: Option<String>,
}

/// Reads a registry's text. `importer` is recorded as the author of all its evidence.
pub fn read(text: &str, file: &str, importer: &Name) -> Result<Registry, Refusal> {
    let mut registry = Registry::default();
    for (line_number, line) in (1..).zip(text.lines()) {
        if line.trim().is_empty() {
            continue;
        }
        let row = serde_json::from_str(line).map_err(|error| error_at_line(file, line_number, json_problem(&error)))?;
        match convert(row, importer).map_err(|problem| error_at_line(file, line_number, problem))? {
            Some(assumption) => registry.assumptions.push(assumption),
            None => registry.retired += 1,
        }
    }
    Ok(registry)
}

/// Returns `None` for an assumption that is retired.
fn convert(row: Row, importer: &Name) -> Result<Option<ImportedAssumption>, String> {
    let status = row.status.unwrap_or_default().trim().to_lowercase();
    let has_failed = match status.as_str() {
        "" | "active" | "verified" | "unverified" | "stale" | "suspect" => false,
        "failed" | "invalid" | "invalidated" | "broken" => true,
        "retired" | "deprecated" | "superseded" => return Ok(None),
        other => return Err(format!("status: {other:?} is not one of active, stale, failed, retired")),
    };
    if !(1..=limits::MAX_SHORT_TEXT_CHARS).contains(&row.claim.chars().count()) {
        return Err(format!("claim: it must have from 1 to {} characters", limits::MAX_SHORT_TEXT_CHARS));
    }
    let created_at = parse_date("created", row.created)?;
    let verified_at = parse_date("last_verified", row.last_verified)?;

    let prose = non_blank(row.evidence);
    let is_from_run = verified_at.is_some() && prose.as_deref().is_some_and(describes_run);
    let text = evidence_text(prose, row.failure_history.unwrap_or_default());
    let mut evidence = Vec::new();
    if has_failed || !text.is_empty() {
        evidence.push(Evidence {
            basis: if is_from_run { Basis::Run } else { Basis::Docs },
            holds: !has_failed,
            text,
            by: importer.clone(),
            at: verified_at.or(created_at).unwrap_or_else(chrono::Utc::now),
        });
    }

    let assumption = Assume {
        id: row.id,
        claim: row.claim,
        category: row.category,
        method: row.verification_method,
        blast_radius: row.blast_radius,
        fresh_ms: None,
    };
    Ok(Some(ImportedAssumption { assumption, created_at, source: row.source, confidence: row.confidence, evidence }))
}

fn non_blank(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}

fn parse_date(field: &str, text: Option<String>) -> Result<Option<Timestamp>, String> {
    let Some(text) = non_blank(text) else { return Ok(None) };
    let date = parse_time(&text, &chrono::Utc).map_err(|problem| format!("{field}: {problem}"))?;
    Ok(Some(date))
}

fn describes_run(prose: &str) -> bool {
    let words: Vec<_> = prose.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase).collect();
    let has_any = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
    has_any(&RUN_WORDS) && !has_any(&NEGATIONS)
}

fn evidence_text(prose: Option<String>, earlier_failures: Vec<Value>) -> String {
    let mut lines = Vec::new();
    if let Some(prose) = prose {
        lines.push(prose);
    }
    if !earlier_failures.is_empty() {
        lines.push(format!("Earlier failures: {}", Value::from(earlier_failures)));
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn evidence_is_a_run_only_if_it_says_so_and_has_a_date() {
        for (evidence, last_verified, expected) in [
            ("Tested against 2.1", "2026/02/10", Basis::Run),
            ("Not tested, but the guide says so", "2026-02-10", Basis::Docs),
            ("Read the source", "2026-02-10T00:00:00Z", Basis::Docs),
            ("We ran it", "", Basis::Docs),
        ] {
            let row = json!({ "id": "a", "claim": "c", "evidence": evidence, "last_verified": last_verified });
            let registry = read(&format!("\r\n{row}\r\n"), "f", &Name::chief()).unwrap();
            assert_eq!(registry.assumptions[0].evidence[0].basis, expected, "{evidence}");
        }
    }

    #[test]
    fn an_ambiguous_date_is_refused_with_its_line() {
        let row = json!({ "id": "a", "claim": "c", "created": "03/04/2026" });
        let refusal = read(&format!("\n{row}"), "f", &Name::chief()).unwrap_err();
        assert!(refusal.message.starts_with("f, line 2: created:"), "{refusal}");
    }
}
