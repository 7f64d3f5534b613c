use super::*;

fn suite(files: &[(&str, &str)], save: fn(&str) -> String) -> Result<Suite> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), save(text)).unwrap());
    Ok(read(&folder.path().join(files[0].0), &Overrides::default())?.unwrap())
}

fn on_windows(text: &str) -> String {
    format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"))
}

#[test]
fn promptfoo_follows_files_and_reads_csv_however_they_are_saved() {
    let files = [
        (
            "promptfooconfig.yaml",
            "prompts: [prompts.txt, file://chat.json]\nproviders: [{id: 'openai:chat:m', config: {seed: 1}}]\n\
             defaultTest: {vars: {ask: 'capital of {{country}}'}, assert: [{type: not-contains, value: '{{country}}!'}]}\n\
             tests: [file://tests.csv, {vars: {country: [Peru, Chad]}, options: {transform: output.trim()}}]",
        ),
        ("prompts.txt", "The {{ask}}?\n---\nName the {{ ask | upper }}"),
        ("chat.json", r#"[{"role": "system", "content": "Be brief"}, {"role": "user", "content": "{{ask}}"}]"#),
        (
            "tests.csv",
            "country,__expected1,__Expected2\n\"\"\"France\"\"\",icontains: paris,Note: Paris\nItaly,similar(0.8):Rome,grade: polite",
        ),
    ];
    let read = suite(&files, str::to_owned).unwrap();
    assert_eq!(suite(&files, on_windows).unwrap(), read);
    let asked = Vec::from_iter(read.cases[..3].iter().map(|case| case.messages.last().unwrap().content.as_str()));
    assert_eq!(asked, ["The capital of \"France\"?", "Name the CAPITAL OF \"FRANCE\"", "capital of \"France\""]);
    assert_eq!((read.cases[0].provider.as_str(), &read.cases[0].parameters["seed"]), ("openai:m", &json!(1)));
    let tests = |at: usize| json!(Vec::from_iter(read.cases[at].assertions.iter().map(|one| (one.r#type, &one.value))));
    assert_eq!(tests(0), json!([["contains", "\"France\"!"], ["icontains", "paris"], ["equals", "Note: Paris"]]));
    assert_eq!(tests(3), json!([["contains", "Italy!"], ["unsupported", "similar"], ["llm-rubric", "polite"]]));
    assert_eq!((read.cases.len(), read.cases.iter().filter(|case| case.skip.is_some()).count()), (12, 6));
    assert_eq!(BTreeSet::from_iter(read.cases.iter().map(|case| &case.eval_id)).len(), 12);
}

#[test]
fn a_fault_is_named_with_its_line() {
    let (case, config) =
        ("- {eval_id: a, input: hi, assertions: [{type: IS-JSON}]}\n", "prompts: [a]\nproviders: [b]\ntests: ");
    let wide = Vec::from_iter((0..20).map(|n| format!("v{n}: [a, b]"))).join(", ");
    for (text, expected) in [
        (format!("cases:\n{case}{case}"), "line 3: cases[1].eval_id"),
        (format!("cases:\n{case}- eval_id: b\n  input: hi\n  assertions:\n  - type: contains"), "line 6"),
        (format!("{config}file://tests.csv"), "not separated by commas"),
        (format!("{config}[{{vars: {{{wide}}}}}]"), "over 20000 cases"),
    ] {
        let error = suite(&[("suite.yml", &text), ("tests.csv", "a|__expected\n1|2")], str::to_owned).unwrap_err();
        assert!(format!("{error:#}").contains(expected), "{error:#}");
    }
}

#[test]
fn only_a_lone_column_is_taken_for_a_wrong_separator() {
    let refusal = |text| sheet::tests(text, "a.csv").unwrap_err().message;
    assert!(refusal("").contains("it has no tests"));
    assert!(refusal("sep=;\na;__expected\n1;2").contains("not separated by commas"));
    assert_eq!(sheet::tests("a=b,__expected\n1,2", "a.csv").unwrap()[0]["vars"]["a=b"], "1");
}
