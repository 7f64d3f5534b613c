//! promptfoo's tests as CSV: a column for each variable, and `__expected` for assertions.

use crewbus_local::input::error_at_line;
use crewbus_protocol::{Refusal, eval::AssertionType};
use serde_json::{Value, json};

use crate::import::definitions::document::yaml;

/// The types that we cannot run. Any other word before a colon is a part of the expected answer.
const OTHERS: &str = "answer-relevance bleu classifier context-faithfulness context-recall context-relevance eval \
                      factuality fn is-refusal is-sql is-xml contains-sql contains-xml is-html contains-html \
                      javascript levenshtein model-graded-closedqa model-graded-factuality moderation perplexity \
                      python rouge-n select-best similar webhook file";

/// `type`, `type: value`, `type(threshold): value`, or the exact answer.
fn expectation(cell: &str) -> Value {
    let (head, value) = cell.split_once(':').map_or((cell, None), |(head, value)| (head, Some(value.trim())));
    let (kind, threshold) = head.trim().strip_suffix(')').and_then(|head| head.split_once('(')).unwrap_or((head, ""));
    let kind = Some(kind.trim().to_lowercase()).filter(|kind| kind != "grade").unwrap_or("llm-rubric".to_owned());
    let bare = kind.trim_start_matches("not-");
    match bare.parse::<AssertionType>().is_ok() || OTHERS.split(' ').any(|other| other == bare) {
        true if bare.ends_with("-json") => {
            json!({ "type": kind, "value": value.map(|schema| yaml(schema, "").unwrap_or_else(|_| schema.into())) })
        }
        true => json!({ "type": kind, "value": value, "threshold": threshold.trim().parse::<f64>().ok() }),
        false => json!({ "type": "equals", "value": cell }),
    }
}

pub fn tests(text: &str, file: &str) -> Result<Vec<Value>, Refusal> {
    let unreadable = |error: csv::Error| {
        error_at_line(
            file,
            error.position().map_or(1, |at| at.line() as usize),
            format!("this is not valid CSV: {error}"),
        )
    };
    // A spreadsheet saves semicolons where the comma is the decimal mark. No column's name holds a separator.
    let first = text.lines().next().unwrap_or_default();
    let separator = [b',', b';', b'\t'].into_iter().find(|mark| first.as_bytes().contains(mark)).unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .trim(csv::Trim::Headers)
        .flexible(true)
        .from_reader(text.as_bytes());
    let (header, mut all) = (reader.headers().map_err(unreadable)?.clone(), Vec::new());
    if header.iter().filter(|name| !name.is_empty()).count() == 1 && header[0].contains(['|', '=']) {
        return Err(error_at_line(file, 1, "its columns are not separated by commas; save it as comma-separated CSV"));
    }
    for row in reader.records() {
        let (row, mut test, mut assertions) = (row.map_err(unreadable)?, json!({ "vars": {} }), Vec::new());
        let line = row.position().map_or(1, |at| at.line() as usize);
        if row.iter().all(|cell| cell.trim().is_empty()) {
            continue;
        }
        if row.iter().skip(header.len()).any(|cell| !cell.trim().is_empty()) {
            return Err(error_at_line(
                file,
                line,
                "it has more cells than there are columns; put quotes round a cell with a comma",
            ));
        }
        for (name, cell) in header.iter().zip(&row).filter(|(name, _)| !name.is_empty()) {
            match name.to_lowercase().strip_prefix("__") {
                None => test["vars"][name] = cell.trim().into(),
                Some(_) if cell.trim().is_empty() => {}
                Some(own) if own.starts_with("expected") => assertions.push(expectation(cell.trim())),
                Some("description") => test["description"] = cell.trim().into(),
                Some(own @ ("prefix" | "suffix")) => test["options"][own] = cell.into(),
                Some("threshold") => {
                    let number = cell
                        .trim()
                        .parse::<f64>()
                        .map_err(|_| error_at_line(file, line, "write the threshold as a number, such as 0.5"))?;
                    test["threshold"] = number.into();
                }
                Some(_) => {}
            }
        }
        test["assert"] = assertions.into();
        all.push(test);
    }
    Some(all).filter(|all| !all.is_empty()).ok_or_else(|| error_at_line(file, 1, "it has no tests"))
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn a_sheet_reads_back_as_it_was_written(rows in prop::collection::vec(("x[a-z ,\";\n]{0,9}x", "z[a-z ,:]{0,9}z"), 1..5), separator in prop::sample::select(b",;\t".to_vec())) {
            let mut writer = csv::WriterBuilder::new().delimiter(separator).terminator(csv::Terminator::CRLF).from_writer(Vec::new());
            writer.write_record(["question", "__Expected"]).unwrap();
            rows.iter().for_each(|(question, answer)| writer.write_record([question, answer]).unwrap());
            let read = tests(&String::from_utf8(writer.into_inner().unwrap()).unwrap(), "a.csv").unwrap();
            prop_assert_eq!(read.len(), rows.len());
            for (test, (question, answer)) in read.iter().zip(&rows) {
                prop_assert_eq!(&test["vars"]["question"], question);
                prop_assert_eq!(&test["assert"], &json!([{ "type": "equals", "value": answer }]));
            }
        }
    }
}
