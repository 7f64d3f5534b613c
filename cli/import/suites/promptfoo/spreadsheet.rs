//! Reads promptfoo's tests from CSV, into the form that they have in YAML.
//!
//! Each row is a test. A column whose name begins with `__` is a setting, such as `__expected` for an assertion. Any
//! other column is a variable.

use crewbus_local::input::error_at_line;
use crewbus_protocol::{Refusal, eval::AssertionType};
use csv::{Position, StringRecord};
use serde_json::{Value, json};

use crate::import::yaml;

/// The types of assertion that promptfoo has and we cannot run. If the word before a colon is neither one of these nor
/// one of ours, it is part of the expected answer.
const UNSUPPORTED_TYPES: &str = "\
    answer-relevance bleu classifier context-faithfulness context-recall context-relevance eval factuality fn \
    is-refusal is-sql is-xml contains-sql contains-xml is-html contains-html javascript levenshtein \
    model-graded-closedqa model-graded-factuality moderation perplexity python rouge-n select-best similar webhook file";

pub fn read_tests(text: &str, file: &str) -> Result<Vec<Value>, Refusal> {
    let invalid_csv = |error: csv::Error| {
        error_at_line(file, line_number(error.position()), format!("this is not valid CSV: {error}"))
    };
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(detect_separator(text))
        .trim(csv::Trim::Headers)
        .flexible(true)
        .from_reader(text.as_bytes());

    let header = reader.headers().map_err(invalid_csv)?.clone();
    if has_unknown_separator(&header) {
        return Err(error_at_line(file, 1, "its columns are not separated by commas; save it as comma-separated CSV"));
    }

    let mut tests = Vec::new();
    for row in reader.records() {
        let row = row.map_err(invalid_csv)?;
        if row.iter().all(is_blank) {
            continue;
        }
        let line = line_number(row.position());
        tests.push(read_row(&header, &row).map_err(|problem| error_at_line(file, line, problem))?);
    }
    if tests.is_empty() {
        return Err(error_at_line(file, 1, "it has no tests"));
    }
    Ok(tests)
}

/// Where the comma is the decimal mark, a spreadsheet saves CSV with semicolons. The header shows which separator is
/// used, since no column's name contains one.
fn detect_separator(text: &str) -> u8 {
    let header = text.lines().next().unwrap_or_default().as_bytes();
    [b',', b';', b'\t'].into_iter().find(|separator| header.contains(separator)).unwrap_or(b',')
}

/// Whether the header is a single column such as `a|b`, or Excel's `sep=;`.
fn has_unknown_separator(header: &StringRecord) -> bool {
    let named_columns = header.iter().filter(|name| !name.is_empty()).count();
    named_columns == 1 && header[0].contains(['|', '='])
}

fn line_number(position: Option<&Position>) -> usize {
    position.map_or(1, |position| position.line() as usize)
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

fn read_row(header: &StringRecord, row: &StringRecord) -> Result<Value, &'static str> {
    if !row.iter().skip(header.len()).all(is_blank) {
        return Err("it has more cells than there are columns; put quotes round a cell with a comma");
    }

    let mut test = json!({ "vars": {} });
    let mut assertions = Vec::new();
    for (column, cell) in header.iter().zip(row) {
        if column.is_empty() {
            continue;
        }
        let lowercase_column = column.to_lowercase();
        let Some(setting) = lowercase_column.strip_prefix("__") else {
            test["vars"][column] = cell.trim().into();
            continue;
        };
        if is_blank(cell) {
            continue;
        }

        match setting {
            "description" => test["description"] = cell.trim().into(),
            "prefix" | "suffix" => test["options"][setting] = cell.into(),
            "threshold" => {
                let threshold: f64 = cell.trim().parse().map_err(|_| "write the threshold as a number, such as 0.5")?;
                test["threshold"] = threshold.into();
            }
            _ if setting.starts_with("expected") => assertions.push(read_assertion(cell.trim())),
            _ => {}
        }
    }
    test["assert"] = assertions.into();
    Ok(test)
}

/// Reads a cell that is `type`, `type: value`, `type(threshold): value`, or else the exact answer.
fn read_assertion(cell: &str) -> Value {
    let mut parts = cell.splitn(2, ':').map(str::trim);
    let head = parts.next().unwrap_or_default();
    let value = parts.next();
    let (written_type, threshold) = head.strip_suffix(')').and_then(|head| head.split_once('(')).unwrap_or((head, ""));

    let mut type_name = written_type.trim().to_lowercase();
    if type_name == "grade" {
        type_name = "llm-rubric".to_owned();
    }

    if !is_assertion_type(type_name.trim_start_matches("not-")) {
        json!({ "type": "equals", "value": cell })
    } else if type_name.ends_with("-json") {
        // The value is a JSON Schema. If it does not parse, it is passed on as text.
        let schema = value.map(|schema| yaml::parse(schema, "").unwrap_or_else(|_| schema.into()));
        json!({ "type": type_name, "value": schema })
    } else {
        json!({ "type": type_name, "value": value, "threshold": threshold.trim().parse::<f64>().ok() })
    }
}

fn is_assertion_type(name: &str) -> bool {
    name.parse::<AssertionType>().is_ok() || UNSUPPORTED_TYPES.split(' ').any(|unsupported| unsupported == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lone_column_is_taken_for_a_wrong_separator() {
        let error_for = |text| read_tests(text, "a.csv").unwrap_err().message;
        assert!(error_for("").contains("it has no tests"));
        assert!(error_for("sep=;\na;__expected\n1;2").contains("not separated by commas"));
        assert_eq!(read_tests("a=b,__expected\n1,2", "a.csv").unwrap()[0]["vars"]["a=b"], "1");
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    /// Writes rows of a question and an answer.
    fn write_csv(rows: &[(String, String)], separator: u8) -> String {
        let mut writer =
            csv::WriterBuilder::new().delimiter(separator).terminator(csv::Terminator::CRLF).from_writer(Vec::new());
        writer.write_record(["question", "__Expected"]).unwrap();
        for (question, answer) in rows {
            writer.write_record([question, answer]).unwrap();
        }
        String::from_utf8(writer.into_inner().unwrap()).unwrap()
    }

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn a_sheet_reads_back_as_it_was_written(
            rows in prop::collection::vec(("x[a-z ,\";\n]{0,9}x", "z[a-z ,:]{0,9}z"), 1..5),
            separator in prop::sample::select(b",;\t".to_vec()),
        ) {
            let tests = read_tests(&write_csv(&rows, separator), "a.csv").unwrap();
            prop_assert_eq!(tests.len(), rows.len());
            for (test, (question, answer)) in tests.iter().zip(&rows) {
                prop_assert_eq!(&test["vars"]["question"], question);
                prop_assert_eq!(&test["assert"], &json!([{ "type": "equals", "value": answer }]));
            }
        }
    }
}
