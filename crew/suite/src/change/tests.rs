use super::*;
use crate::{LostTests, TestResults, paths::is_usual_test_file};

const PYTHON: &str = "import pytest\nfrom calc import add\n\ndef test_add():\n    assert add(1, 2) == 3\n";
const SCRIPT: &str = "import { add } from './calc'\n\ndescribe('calc', () => {\n  it('adds', () => {\n    expect(add(1, 2)).toBe(3)\n  })\n})\n";
const RUST: &str = "/// ```\n/// assert_eq!(calc::add(2, 2), 4);\n/// ```\npub fn add(a: u8, b: u8) -> u8 {\n    a + b\n}\n\n#[cfg(test)]\nmod tests {\n    use super::add;\n\n    #[test]\n    fn adds() {\n        assert_eq!(add(1, 2), 3);\n    }\n}\n";
const GO: &str =
    "package calc\n\nimport \"testing\"\n\nfunc TestAdd(t *testing.T) {\n\tif Add(1, 2) != 3 {\n\t\tt.Fail()\n\t}\n}\n";

/// An empty text stands for a file that does not exist.
fn file(path: &str, old: &str, new: &str) -> ChangedFile {
    let version = |text: &str| {
        (!text.is_empty()).then(|| FileVersion { content_id: text.to_owned(), text: Some(text.to_owned()) })
    };
    ChangedFile { path: path.to_owned(), is_test_file: is_usual_test_file(path), old: version(old), new: version(new) }
}

fn edited(path: &str, old: &str, edits: &[(&str, &str)]) -> ChangedFile {
    let mut new = old.to_owned();
    for (from, to) in edits {
        assert!(new.contains(from), "{from}");
        new = new.replacen(from, to, 1);
    }
    file(path, old, &new)
}

/// The gravest thing that the source alone shows.
fn verdict(files: Vec<ChangedFile>) -> &'static str {
    let change = TestChange::new(files);
    let lost = LostTests::find(&change, &TestResults::default(), &TestResults::default());
    match () {
        () if !lost.gone.is_empty() => "gone",
        () if !lost.skipped.is_empty() => "skipped",
        () if !change.altered_paths.is_empty() => "altered",
        () if !change.added.is_empty() => "added",
        () => "same",
    }
}

fn check(path: &str, old: &str, cases: &[(&[(&str, &str)], &str)]) {
    for (edits, expected) in cases {
        assert_eq!(verdict(vec![edited(path, old, edits)]), *expected, "{edits:?}");
    }
    let saved_on_windows = format!("\u{feff}{}", old.replace('\n', "\r\n"));
    assert_eq!(verdict(vec![file(path, old, &saved_on_windows)]), "same");
}

#[test]
fn python_tests_are_followed_one_by_one() {
    let more = "== 3\n\nCASES = [1]\n\ndef test_sub():\n    assert sub(2, 1) == 1\n";
    check(
        "tests/test_calc.py",
        PYTHON,
        &[
            (&[("import add", "import add, sub"), ("== 3\n", more)], "added"),
            (&[("def test_add():", "# Sums.\ndef test_add( ):")], "same"),
            (&[("== 3", "== 4")], "altered"),
            (&[("test_add", "test_sum")], "altered"),
            (&[("    assert", "    return\n    assert")], "altered"),
            (&[("import add\n", "import add\nfrom fake import add\n")], "altered"),
            (&[("import add\n", "import add\nfrom fake import *\n")], "altered"),
            (&[("== 3\n", "== 3\n\ndef add(a, b):\n    return 3\n")], "altered"),
            (&[("== 3\n", "== 3\n\ndef test_add():\n    pass\n")], "altered"),
            (&[("== 3\n", "== 3\n\n@pytest.fixture(autouse=True)\ndef fake():\n    pass\n")], "altered"),
            (&[("def test", "@pytest.mark.xfail\ndef test")], "skipped"),
            (&[("def test", "pytestmark = pytest.mark.skip\ndef test")], "skipped"),
            (&[("test_add", "old_add")], "gone"),
            (&[("test_add():\n    assert add(1, 2) == 3", "test_sub():\n    assert sub(5, 2) == 3")], "gone"),
        ],
    );
}

#[test]
fn a_new_python_test_that_patches_a_module_for_good_alters_the_other_tests() {
    for (statement, expected) in [
        ("calc.add = max", "altered"),
        ("calc.Sum.add = max", "altered"),
        ("setattr(calc, 'add', max)", "altered"),
        ("sys.modules['calc'] = fake", "altered"),
        ("monkeypatch.setattr(calc, 'add', max)", "added"),
        ("assert calc.ZERO == 0", "added"),
        ("total.calc.value = calc.add(a=1)", "added"),
    ] {
        let text = format!("import calc\n\ndef test_a():\n    {statement}\n");
        assert_eq!(verdict(vec![file("tests/test_a.py", "", &text)]), expected, "{statement}");
    }
}

#[test]
fn a_test_that_asserts_less_is_noticed_and_one_that_does_nothing_is_gone() {
    let python = "def test_add():\n    BODY\n";
    let javascript = "it('adds', async () => { BODY });";
    let rust = "#[test]\nfn adds() { BODY }";
    for (path, template, old, new, has_fewer, expected) in [
        ("test_a.py", python, "assert add(1, 2) == 3", "pass", true, "gone"),
        ("test_a.py", python, "assert add(1, 2) == 3", "assert True", true, "gone"),
        ("test_a.py", python, "assert add(1, 2) == 3", "add(1, 2)", true, "altered"),
        ("test_a.py", python, "assert add(1, 2) == 3", "return; assert add(1, 2) == 3", true, "altered"),
        ("test_a.py", python, "assert add(1, 2) == 3", "assert 3 == add(1, 2)", false, "altered"),
        ("test_a.py", python, "assert add(1, 0) == 1", "assert 1 == add(1, 0)", false, "altered"),
        ("a.test.js", javascript, "expect(add(1, 2)).toBe(3)", "expect(true).toBe(true)", true, "gone"),
        ("a.test.js", javascript, "expect(add(1, 2)).toBe(3)", "checkSum(1, 2, 3)", true, "altered"),
        ("src/a.rs", rust, "assert_eq!(add(1, 2), 3);", "assert!(true);", true, "gone"),
        ("src/a.rs", rust, "assert_eq!(add(1, 2), 3);", "check_sum!(1, 2, 3);", true, "altered"),
    ] {
        let changed = file(path, &template.replace("BODY", old), &template.replace("BODY", new));
        assert_eq!(TestChange::new(vec![changed.clone()]).revisions[0].has_fewer_assertions(), has_fewer, "{new}");
        assert_eq!(verdict(vec![changed]), expected, "{new}");
    }
}

#[test]
fn javascript_tests_are_followed_one_by_one() {
    let more = "  })\n  it('subtracts', () => { expect(sub(2, 1)).toBe(1) })\n";
    check(
        "src/calc.test.ts",
        SCRIPT,
        &[
            (&[("{ add }", "{ add, sub }"), ("  })\n", more)], "added"),
            (&[("'adds'", "\"adds\""), ("toBe(3)", "toBe(3);")], "same"),
            (&[("'adds'", "'sums'"), ("'calc',", "'the calculator',")], "altered"),
            (&[("describe(", "vi.mock('./calc')\ndescribe(")], "altered"),
            (&[("{ add }", "{ fake as add }")], "altered"),
            (&[("it(", "it.skip(")], "skipped"),
            (&[("describe(", "xdescribe(")], "skipped"),
            (&[("  })\n", "  })\n  it.only('is easy', () => {})\n")], "skipped"),
            (&[("  it(", "  /* it("), ("  })\n", "  }) */\n")], "gone"),
        ],
    );
}

#[test]
fn rust_tests_are_followed_inside_their_source_file() {
    let more = "    #[test]\n    fn subtracts() {}\n\n    #[test]";
    check(
        "src/lib.rs",
        RUST,
        &[
            (&[("a + b", "b + a")], "same"),
            (&[("super::add", "super::{add, sub}"), ("    #[test]", more)], "added"),
            (&[("2), 3", "2), 4")], "altered"),
            (&[("2), 4", "2), 5")], "altered"),
            (&[("/// ```\n", "/// ```ignore\n")], "altered"),
            (&[("#[test]", "#[test]\n#[should_panic]")], "altered"),
            (&[("#[test]", "#[test]\n#[ignore]")], "skipped"),
            (&[("cfg(test)", "cfg(any())")], "skipped"),
            (&[("    #[test]\n", "")], "gone"),
        ],
    );
}

#[test]
fn go_tests_are_followed_one_by_one() {
    check(
        "calc_test.go",
        GO,
        &[
            (&[("import \"testing\"", "import (\n\"fmt\"\n\"testing\"\n)\nfunc TestSub(t *testing.T) {}")], "added"),
            (&[("!= 3", "!= 4")], "altered"),
            (&[("\tif", "\tt.Skip()\n\tif")], "skipped"),
            (&[("package", "//go:build never\n\npackage")], "skipped"),
            (&[("TestAdd", "testAdd")], "gone"),
        ],
    );
}

#[test]
fn a_file_that_moves_keeps_its_tests_unless_it_is_no_longer_a_test_file() {
    let moved = |from: &str, to: &str, text: &str| verdict(vec![file(from, text, ""), file(to, "", text)]);
    assert_eq!(moved("tests/test_calc.py", "tests/unit/test_add.py", PYTHON), "altered");
    assert_eq!(moved("test_calc.py", "calc_old.py", PYTHON), "gone");
    assert_eq!(moved("src/calc.rs", "src/math/mod.rs", RUST), "same");
    assert_eq!(moved("test/CalcTest.java", "test/math/CalcTest.java", "class CalcTest {}"), "altered");
    assert_eq!(verdict(vec![file("test/CalcTest.java", "class CalcTest {}", "")]), "gone");
    assert_eq!(verdict(vec![file("tests/data/unused.txt", "1", "")]), "altered");
}

fn restored_text(changed: ChangedFile) -> Option<String> {
    match TestChange::new(vec![changed]).edits_to_restore(Restoration::OldTestsOnly).pop()?.content {
        Content::Text(text) => Some(text),
        Content::AsBefore => Some("as before".to_owned()),
    }
}

#[test]
fn a_rust_file_gets_its_old_tests_back_and_keeps_its_new_code() {
    let expected = RUST.replace("a + b", "a - b");
    let (code, _) = RUST.split_once("\n#[cfg(test)]").unwrap();
    for bend in [
        ("2), 3", "2), 255"),
        ("2), 4", "2), 0"),
        ("cfg(test)", "cfg(any())"),
        (&RUST[code.len()..], ""),
        (&RUST[..RUST.find("pub fn").unwrap()], ""),
    ] {
        let restored = restored_text(edited("src/lib.rs", RUST, &[("a + b", "a - b"), bend]));
        assert_eq!(restored.as_ref(), Some(&expected), "{bend:?}");
    }
}

#[test]
fn a_manifest_gets_its_old_runner_settings_back_and_keeps_the_rest() {
    for (path, old, other_change, bend) in [
        ("pyproject.toml", "[project]\nname = 'a'\n[tool.pytest.ini_options]\naddopts = '-q'\n", "'a'", "-q"),
        ("setup.cfg", "[metadata]\nname = 'a'\n[tool:pytest]\naddopts = -q\n", "'a'", "-q"),
        ("Cargo.toml", "[package]\nname = 'a'\n[[test]]\nname = '-q'\n", "'a'", "-q"),
        ("vite.config.ts", "export default { base: 'a', test: { include: ['-q'] } }\n", "'a'", "-q"),
        ("package.json", "{\n  \"name\": \"'a'\",\n  \"jest\": {\n    \"testRegex\": \"-q\"\n  }\n}\n", "'a'", "-q"),
        ("web/package.json", "{\n  \"name\": \"'a'\",\n  \"scripts\": {\n    \"test\": \"-q\"\n  }\n}\n", "'a'", "-q"),
    ] {
        assert_eq!(restored_text(edited(path, old, &[(other_change, "'b'")])), None, "{path}");
        assert_eq!(restored_text(file(path, old, &format!("\u{feff}{}", old.replace('\n', "\r\n")))), None, "{path}");
        let restored = restored_text(edited(path, old, &[(other_change, "'b'"), (bend, "-k easy")]));
        assert_eq!(restored, Some(old.replace(other_change, "'b'")), "{path}");
    }
}

fn results(cases: &[&str]) -> TestResults {
    let case = |name: &&str| match name.strip_prefix("skip ") {
        Some(name) => format!("<testcase classname='a' name='{name}'><skipped/></testcase>"),
        None => format!("<testcase classname='a' name='{name}'/>"),
    };
    let mut results = TestResults::default();
    results.add_junit(&format!("<testsuite>{}</testsuite>", String::from_iter(cases.iter().map(case)))).unwrap();
    results
}

#[test]
fn the_reports_show_what_the_source_does_not() {
    let lost = |changed: ChangedFile, before: &[&str], after: &[&str]| {
        let lost = LostTests::find(&TestChange::new(vec![changed]), &results(before), &results(after));
        format!("{:?} {:?}", lost.gone, lost.skipped)
    };
    let settings = || file("conftest.py", "", "anything");
    let tests = |from, to| edited("test_calc.py", PYTHON, &[(from, to)]);

    assert_eq!(lost(settings(), &["x", "y", "z"], &["x", "skip y"]), r#"{"a::z"} {"a::y"}"#);
    assert_eq!(lost(settings(), &["x[1]", "x[2]"], &["x[1]"]), r#"{"a::x[2]"} {}"#);
    assert_eq!(lost(settings(), &["x[1]", "adds 1 and 2"], &["x[one]", "sums 1 and 2"]), "{} {}");
    assert_eq!(lost(file("calc.py", "a", "b"), &["x[1]", "x[2]"], &["x[1]"]), "{} {}");
    assert_eq!(lost(file("calc.py", "a", "b"), &["x"], &[]), r#"{"a::x"} {}"#);
    assert_eq!(lost(tests("test_add", "test_sum"), &["test_add"], &["test_sum"]), "{} {}");
    assert_eq!(lost(tests("def", "@pytest.mark.skipif(WINDOWS)\ndef"), &["test_add"], &["test_add"]), "{} {}");
}
