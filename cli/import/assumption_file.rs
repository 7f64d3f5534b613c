//! Reads an assumption registry in JSON lines, as Thoughtbox keeps one.
//!
//! The file gives a date of verification, but only its prose says whether anything was run. Evidence counts as a run
//! only if it says so, since wrongly taking the docs for a run is the mistake that the registry exists to prevent.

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

const WORDS_OF_A_RUN: [&str; 6] = ["empirical", "empirically", "tested", "ran", "reproduced", "observed"];
const DENIALS: [&str; 3] = ["not", "never", "untested"];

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

fn basis(evidence: &str) -> Basis {
    let words: Vec<_> = evidence.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase).collect();
    let says = |any: &[&str]| words.iter().any(|word| any.contains(&word.as_str()));
    if says(&WORDS_OF_A_RUN) && !says(&DENIALS) { Basis::Run } else { Basis::Docs }
}

fn date(field: &str, text: Option<&str>) -> Result<Option<Timestamp>, String> {
    text.filter(|text| !text.trim().is_empty())
        .map(|text| parse_time(text, &chrono::Utc).map_err(|why| format!("{field}: {why}")))
        .transpose()
}

/// `None` for one that has been retired.
fn convert(row: Row, by: &Name) -> Result<Option<ImportedAssumption>, String> {
    let has_failed = match row.status.unwrap_or_default().trim().to_lowercase().as_str() {
        "" | "active" | "verified" | "unverified" | "stale" | "suspect" => false,
        "failed" | "invalid" | "invalidated" | "broken" => true,
        "retired" | "deprecated" | "superseded" => return Ok(None),
        other => return Err(format!("status: {other:?} is none of active, stale, failed and retired")),
    };
    if !(1..=limits::MAX_SHORT_TEXT_CHARS).contains(&row.claim.chars().count()) {
        return Err(format!("claim: give one of up to {} characters", limits::MAX_SHORT_TEXT_CHARS));
    }
    let (created_at, verified) =
        (date("created", row.created.as_deref())?, date("last_verified", row.last_verified.as_deref())?);
    let at = verified.or(created_at).unwrap_or_else(chrono::Utc::now);
    let item = |basis, holds, text| Evidence { basis, holds, text, by: by.clone(), at };
    let mut evidence = Vec::new();
    let text = row.evidence.filter(|text| !text.trim().is_empty());
    let failures = row
        .failure_history
        .filter(|failures| !failures.is_empty())
        .map(|failures| format!("Earlier failures: {}", Value::from(failures)));
    let own = text.as_deref().filter(|_| verified.is_some()).map_or(Basis::Docs, basis);
    let told = [text, failures].into_iter().flatten().collect::<Vec<_>>().join("\n");
    evidence.extend((has_failed || !told.is_empty()).then(|| item(own, !has_failed, told)));
    let Row { id, claim, category, source, confidence, verification_method: method, blast_radius, .. } = row;
    let assumption = Assume { id, claim, category, method, blast_radius, fresh_ms: None };
    Ok(Some(ImportedAssumption { assumption, created_at, source, confidence, evidence }))
}

/// Also gives how many were retired.
pub fn read(text: &str, file: &str, by: &Name) -> Result<(Vec<ImportedAssumption>, usize), Refusal> {
    let (mut all, mut retired) = (Vec::new(), 0);
    for (line, text) in (1..).zip(text.lines()).filter(|(_, text)| !text.trim().is_empty()) {
        let row = serde_json::from_str(text).map_err(|error| json_problem(&error));
        match row.and_then(|row| convert(row, by)).map_err(|why| error_at_line(file, line, why))? {
            Some(assumption) => all.push(assumption),
            None => retired += 1,
        }
    }
    Ok((all, retired))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evidence_is_a_run_only_if_it_says_so_and_has_a_date() {
        for (evidence, last_verified, expected) in [
            ("Tested against 2.1", "2026/02/10", Basis::Run),
            ("Not tested, but the guide says so", "2026-02-10", Basis::Docs),
            ("Read the source", "2026-02-10T00:00:00Z", Basis::Docs),
            ("We ran it", "", Basis::Docs),
        ] {
            let row =
                serde_json::json!({ "id": "a", "claim": "c", "evidence": evidence, "last_verified": last_verified });
            assert_eq!(
                read(&format!("\r\n{row}\r\n"), "f", &Name::chief()).unwrap().0[0].evidence[0].basis,
                expected,
                "{evidence}"
            );
        }
        let refusal =
            read("\n{\"id\":\"a\",\"claim\":\"c\",\"created\":\"03/04/2026\"}", "f", &Name::chief()).unwrap_err();
        assert!(refusal.message.starts_with("f, line 2: created:"), "{refusal}");
    }
}
