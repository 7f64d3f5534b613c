//! The usual names of test files, and of the files that hold a test runner's settings.

use wildmatch::WildMatch;

/// Everything under one of these folders belongs to the tests.
const TEST_FOLDERS: [&str; 8] =
    ["test", "tests", "testdata", "test-data", "test_data", "e2e", "__tests__", "__snapshots__"];

/// The names of the files that hold tests, wherever they are.
const TEST_FILES: [&str; 22] = [
    "test_*.py",
    "test_*.sh",
    "test_*.rb",
    "test-*.js",
    "test-*.sh",
    "test.js",
    "test.?js",
    "test.ts",
    "test.py",
    "test.rs",
    "tests.py",
    "tests.rs",
    "*_test.*",
    "*_tests.*",
    "*.test.*",
    "*.test-d.ts",
    "*.spec.*",
    "*_spec.*",
    "*Test.*",
    "*Tests.*",
    "*.bats",
    "*.feature",
];
/// A name such as `openapi.spec.yaml` or `.env.test.local` is not a test's. So the names above count only with one of
/// these extensions.
const CODE_EXTENSIONS: [&str; 31] = [
    "bash", "bats", "c", "cc", "cjs", "clj", "cpp", "cs", "cts", "dart", "ex", "exs", "feature", "go", "java", "js",
    "jsx", "kt", "lua", "mjs", "mts", "php", "pl", "py", "rb", "rs", "scala", "sh", "swift", "ts", "tsx",
];
/// The extensions of the files that hold what tests expect.
const EXPECTATION_EXTENSIONS: [&str; 3] = ["snap", "ambr", "golden"];

/// The files that hold nothing but a runner's settings, or that a runner loads unasked.
const SETTINGS_FILES: [&str; 29] = [
    "conftest.py",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "tox.ini",
    "tox.toml",
    "noxfile.py",
    ".coveragerc",
    "sitecustomize.py",
    "jest.config.*",
    "jest.setup.*",
    "jest-setup.*",
    "vitest.config.*",
    "vitest.*.config.*",
    "vitest.setup.*",
    "vitest-setup.*",
    "vitest.workspace.*",
    "setupTests.*",
    "ava.config.*",
    "cypress.config.*",
    "karma.conf.*",
    "playwright.config.*",
    ".mocharc*",
    ".npmrc",
    "nextest.toml",
    ".rspec",
    "spec_helper.rb",
    "phpunit.xml*",
];
/// More such files, by their whole path. `python -m pytest` prefers a module of the project to the installed one.
const SETTINGS_PATHS: [&str; 9] = [
    ".venv/*",
    "*node_modules/.bin/*",
    "*.cargo/config.toml",
    "*.cargo/config",
    "*__mocks__/*",
    "pytest.py",
    "pytest/*",
    "unittest.py",
    "unittest/*",
];

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(crate) fn extension(path: &str) -> &str {
    file_name(path).rsplit_once('.').map_or("", |(_, extension)| extension)
}

fn matches_any(patterns: &[&str], text: &str) -> bool {
    patterns.iter().any(|pattern| WildMatch::new(pattern).matches(text))
}

/// Whether a file belongs to the tests by its usual name. It may hold tests, their helpers or their data.
pub fn is_usual_test_file(path: &str) -> bool {
    let mut folders = path.split('/').rev().skip(1);
    folders.any(|folder| TEST_FOLDERS.iter().any(|name| name.eq_ignore_ascii_case(folder)))
        || EXPECTATION_EXTENSIONS.contains(&extension(path))
        || is_named_like_a_test(path)
}

/// Whether a file's own name says that it holds tests.
pub(crate) fn is_named_like_a_test(path: &str) -> bool {
    CODE_EXTENSIONS.contains(&extension(path)) && matches_any(&TEST_FILES, file_name(path))
}

pub(crate) fn is_settings_file(path: &str) -> bool {
    matches_any(&SETTINGS_FILES, file_name(path)) || matches_any(&SETTINGS_PATHS, path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_files_are_known_by_their_folder_or_their_name() {
        for path in [
            "tests/data/expected.txt",
            "Tests/a.swift",
            "pkg/calc_test.go",
            "src/a.test.tsx",
            "src/main/CalcTest.java",
            "src/snapshots/calc__adds.snap",
            "src/calc/tests.rs",
            "test_calc.py",
        ] {
            assert!(is_usual_test_file(path), "{path}");
        }
        for path in ["src/contest.py", "src/testing.py", "latest.js", "api.spec.yaml", "docs/test.md", "test"] {
            assert!(!is_usual_test_file(path), "{path}");
        }
    }
}
