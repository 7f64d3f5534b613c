//! Tests of the readers of eval suites.

use std::collections::BTreeSet;

use super::*;

/// Writes each file, given as a name and a text, through `encode`. Then reads the first one as a suite.
fn read_suite(files: &[(&str, &str)], encode: fn(&str) -> String) -> Result<Suite> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), encode(text)).unwrap();
    }
    let (suite_name, _) = files[0];
    Ok(read(&folder.path().join(suite_name), &Overrides::default())?.unwrap())
}

fn as_saved_on_windows(text: &str) -> String {
    format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"))
}

fn last_message(case: &Case) -> &str {
    &case.messages.last().unwrap().content
}

/// The type and the value of each assertion.
fn assertions(case: &Case) -> Value {
    case.assertions.iter().map(|assertion| json!([assertion.r#type, assertion.value])).collect()
}

#[test]
fn promptfoo_follows_files_and_reads_csv_however_they_are_saved() {
    let config = "\
prompts: [prompts.txt, file://chat.json]
providers: [{id: 'openai:chat:m', config: {seed: 1}}]
defaultTest: {vars: {ask: 'capital of {{country}}'}, assert: [{type: not-contains, value: '{{country}}!'}]}
tests: [file://tests.csv, {vars: {country: [Peru, Chad]}, options: {transform: output.trim()}}]";
    let csv = r#"country,__expected1,__Expected2
"""France""",icontains: paris,Note: Paris
Italy,similar(0.8):Rome,grade: polite"#;
    let files = [
        ("promptfooconfig.yaml", config),
        ("prompts.txt", "The {{ask}}?\n---\nName the {{ ask | upper }}"),
        ("chat.json", r#"[{"role": "system", "content": "Be brief"}, {"role": "user", "content": "{{ask}}"}]"#),
        ("tests.csv", csv),
    ];
    let suite = read_suite(&files, str::to_owned).unwrap();
    assert_eq!(read_suite(&files, as_saved_on_windows).unwrap(), suite);

    let cases = &suite.cases;
    assert_eq!(last_message(&cases[0]), "The capital of \"France\"?");
    assert_eq!(last_message(&cases[1]), "Name the CAPITAL OF \"FRANCE\"");
    assert_eq!(last_message(&cases[2]), "capital of \"France\"");
    assert_eq!(cases[0].provider, "openai:m");
    assert_eq!(cases[0].parameters["seed"], 1);
    assert_eq!(
        assertions(&cases[0]),
        json!([["contains", "\"France\"!"], ["icontains", "paris"], ["equals", "Note: Paris"]])
    );
    assert_eq!(
        assertions(&cases[3]),
        json!([["contains", "Italy!"], ["unsupported", "similar"], ["llm-rubric", "polite"]])
    );

    assert_eq!(cases.len(), 12);
    assert_eq!(cases.iter().filter(|case| case.skip.is_some()).count(), 6);
    let distinct_ids: BTreeSet<_> = cases.iter().map(|case| &case.eval_id).collect();
    assert_eq!(distinct_ids.len(), 12);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let case = "- {eval_id: a, input: hi, assertions: [{type: IS-JSON}]}\n";
    let config = "prompts: [a]\nproviders: [b]\ntests: ";
    let many_variables: Vec<_> = (0..20).map(|number| format!("v{number}: [a, b]")).collect();
    let many_variables = many_variables.join(", ");
    for (text, expected) in [
        (format!("cases:\n{case}{case}"), "line 3: cases[1].eval_id"),
        (format!("cases:\n{case}- eval_id: b\n  input: hi\n  assertions:\n  - type: contains"), "line 6"),
        (format!("{config}file://tests.csv"), "not separated by commas"),
        (format!("{config}[{{vars: {{{many_variables}}}}}]"), "over 20000 cases"),
    ] {
        let error = read_suite(&[("suite.yml", &text), ("tests.csv", "a|__expected\n1|2")], str::to_owned).unwrap_err();
        assert!(format!("{error:#}").contains(expected), "{error:#}");
    }
}
