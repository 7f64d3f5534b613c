//! Proposes the commands for a Python project, which uses uv, Poetry or pip.
//!
//! Each of these installs into `.venv`. The check is always pytest, which runs unittest's tests too.

use crewbus_exec::shell::file_name;
use serde_json::Value;

use super::{LanguageCommands, folder::Folder, quote};

/// The usual names of the extras, groups and requirements files that tests need.
const TEST_GROUP_NAMES: [&str; 6] = ["dev", "develop", "development", "test", "testing", "tests"];
const PIP_INSTALL: &str = ".venv/bin/python -m pip install";

/// Whether a list of requirements, or one of Poetry's tables of them, has pytest or a plugin that brings it.
fn has_pytest(requirements: &Value) -> bool {
    let is_pytest = |requirement: &str| requirement.trim().to_lowercase().starts_with("pytest");
    match requirements {
        Value::Array(items) => items.iter().filter_map(Value::as_str).any(is_pytest),
        Value::Object(table) => table.keys().any(|name| is_pytest(name)) || has_pytest(&requirements["dependencies"]),
        _ => false,
    }
}

/// The extras or groups that tests need.
#[derive(Default)]
struct TestGroups {
    names: Vec<String>,
    has_pytest: bool,
}

impl TestGroups {
    /// Picks them from tables that map each name to its requirements. Taking every one would not do, since some are
    /// huge and some exclude each other.
    fn from_tables(tables: &[&Value]) -> Self {
        let mut groups = Self::default();
        for (name, requirements) in tables.iter().filter_map(|table| table.as_object()).flatten() {
            let is_safe_in_shell = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            if !is_safe_in_shell {
                continue;
            }
            let is_needed = TEST_GROUP_NAMES.contains(&name.to_lowercase().as_str()) || has_pytest(requirements);
            if is_needed && !groups.names.contains(name) {
                groups.names.push(name.clone());
            }
            groups.has_pytest |= has_pytest(requirements);
        }
        groups
    }

    /// Repeats an option for each name, as in ` --extra dev --extra test`.
    fn as_options(&self, option: &str) -> String {
        self.names.iter().map(|name| format!(" {option} {name}")).collect()
    }
}

/// The commands that install the project, and that run pytest afterwards.
struct Environment {
    setup: String,
    pytest: String,
}

fn uv_environment(folder: &Folder, pyproject: &Value) -> Environment {
    let settings = &pyproject["tool"]["uv"];
    let extras = TestGroups::from_tables(&[&pyproject["project"]["optional-dependencies"]]);
    let groups = TestGroups::from_tables(&[&pyproject["dependency-groups"]]);
    let locked = if folder.has("uv.lock") { " --locked" } else { "" };
    let packages = if settings["workspace"].is_object() { " --all-packages" } else { "" };
    let options = format!("{locked}{packages}{}{}", extras.as_options("--extra"), groups.as_options("--group"));

    let installs_pytest = extras.has_pytest
        || groups.has_pytest
        || has_pytest(&pyproject["project"]["dependencies"])
        || has_pytest(&settings["dev-dependencies"]);
    if installs_pytest {
        return Environment { setup: format!("uv sync{options}"), pytest: format!("uv run{options} python -m pytest") };
    }
    Environment {
        setup: format!("uv sync{options} && uv pip install pytest"),
        pytest: format!("uv run{options} --with pytest python -m pytest"),
    }
}

/// Whether the project has a package for Poetry to install. If not, Poetry fails unless it is given `--no-root`.
fn poetry_finds_package(folder: &Folder, pyproject: &Value) -> bool {
    let settings = &pyproject["tool"]["poetry"];
    let name = pyproject["project"]["name"].as_str().or(settings["name"].as_str()).unwrap_or_default();
    let module = name.to_lowercase().replace(['-', '.'], "_");
    let is_in_module = |path: &&str| {
        let rest = path.strip_prefix("src/").unwrap_or(path).strip_prefix(&module);
        rest.is_some_and(|rest| rest == ".py" || rest.starts_with('/'))
    };
    settings["packages"].is_array() || folder.files.iter().any(is_in_module)
}

fn poetry_environment(folder: &Folder, pyproject: &Value) -> Environment {
    let settings = &pyproject["tool"]["poetry"];
    let extras = TestGroups::from_tables(&[&pyproject["project"]["optional-dependencies"], &settings["extras"]]);
    let groups = TestGroups::from_tables(&[&pyproject["dependency-groups"], &settings["group"]]);
    let root = if poetry_finds_package(folder, pyproject) { "" } else { " --no-root" };
    let options = format!("{root}{}{}", extras.as_options("--extras"), groups.as_options("--with"));
    let mut setup = format!("POETRY_VIRTUALENVS_IN_PROJECT=true poetry install{options}");

    let always_installed =
        [&pyproject["project"]["dependencies"], &settings["dependencies"], &settings["dev-dependencies"]];
    if !extras.has_pytest && !groups.has_pytest && !always_installed.into_iter().any(has_pytest) {
        setup.push_str(" && poetry run python -m pip install pytest");
    }
    Environment { setup, pytest: "poetry run python -m pytest".to_owned() }
}

/// Whether the tests are likely to need this list of requirements. Examples are `requirements.txt`,
/// `dev-requirements.txt`, `requirements/base.txt` and `tests/requirements.txt`.
fn is_requirements_file(path: &str) -> bool {
    let Some(stem) = path.strip_suffix(".txt") else { return false };
    let words: Vec<_> = stem.split(['/', '-', '_', '.']).collect();
    let is_usual = |word: &&str| TEST_GROUP_NAMES.contains(word) || ["requirements", "base", "common"].contains(word);
    words.contains(&"requirements") && words.iter().all(is_usual)
}

/// The extras for tests in `setup.py` or `setup.cfg`. The first is a program, so this only searches its text for the
/// usual names. A wrong guess is harmless, because pip ignores an extra that does not exist.
fn setuptools_extras(folder: &Folder) -> Vec<String> {
    let script = folder.read_text("setup.py");
    let config = folder.read_text("setup.cfg");
    let section = config.split_once("[options.extras_require]").and_then(|(_, rest)| rest.split("\n[").next());

    let mut names = Vec::new();
    for name in TEST_GROUP_NAMES {
        let spellings = [format!("'{name}'"), format!("\"{name}\""), format!("{name}=")];
        let is_in_script = script.contains("extras_require") && spellings.iter().any(|key| script.contains(key));
        let is_key = |line: &str| line.split(['=', ':']).next().map(str::trim_end) == Some(name);
        if is_in_script || section.unwrap_or_default().lines().any(is_key) {
            names.push(name.to_owned());
        }
    }
    names
}

fn is_installable(folder: &Folder, pyproject: &Value) -> bool {
    folder.has("setup.py") || pyproject["project"].is_object() || pyproject["build-system"].is_object()
}

/// The option that makes pip install the project itself, with a space before it.
fn editable_option(folder: &Folder, pyproject: &Value) -> String {
    if !is_installable(folder, pyproject) {
        return String::new();
    }
    let mut extras = TestGroups::from_tables(&[&pyproject["project"]["optional-dependencies"]]).names;
    if extras.is_empty() {
        extras = setuptools_extras(folder);
    }
    if extras.is_empty() { " -e .".to_owned() } else { format!(" -e '.[{}]'", extras.join(",")) }
}

fn pip_environment(folder: &Folder, pyproject: &Value) -> Environment {
    let groups = TestGroups::from_tables(&[&pyproject["dependency-groups"]]);
    let mut steps = vec!["python3 -m venv .venv".to_owned()];
    if !groups.names.is_empty() {
        // The pip that comes with Python may be too old for `--group`.
        steps.push(format!("{PIP_INSTALL} 'pip>=25.1'"));
    }

    // The requirements files get a step of their own. If one has hashes, pip wants a hash for everything in the step.
    let files = folder.files.iter().filter(|path| is_requirements_file(path));
    let requirements: String = files.map(|path| format!(" -r {}", quote(path))).collect();
    if !requirements.is_empty() {
        steps.push(format!("{PIP_INSTALL}{requirements}"));
    }

    let editable = editable_option(folder, pyproject);
    steps.push(format!("{PIP_INSTALL}{editable}{} pytest", groups.as_options("--group")));
    Environment { setup: steps.join(" && "), pytest: ".venv/bin/python -m pytest".to_owned() }
}

fn is_test_file(path: &str) -> bool {
    let stem = file_name(path).strip_suffix(".py").unwrap_or_default();
    stem.starts_with("test_") || stem.ends_with("_test")
}

pub fn commands(folder: &Folder) -> Option<LanguageCommands> {
    let pyproject = folder.read_toml("pyproject.toml");
    let tools = &pyproject["tool"];
    let has_manifest = is_installable(folder, &pyproject)
        || tools["poetry"].is_object()
        || folder.files.iter().any(|path| is_requirements_file(path));
    let configures_pytest = folder.has("pytest.ini") || tools["pytest"].is_object();
    // pytest fails when it finds no test, and many projects in other languages have a few Python scripts.
    let has_tests = configures_pytest || folder.files.iter().any(|path| is_test_file(path));
    let is_python_project = has_manifest || configures_pytest || (has_tests && folder.has("pyproject.toml"));
    if !is_python_project {
        return None;
    }

    let environment = if folder.has("uv.lock") {
        uv_environment(folder, &pyproject)
    } else if folder.has("poetry.lock") || tools["poetry"].is_object() {
        poetry_environment(folder, &pyproject)
    } else if tools["uv"].is_object() && pyproject["project"].is_object() {
        uv_environment(folder, &pyproject)
    } else {
        pip_environment(folder, &pyproject)
    };
    Some(LanguageCommands { setup: environment.setup, check: has_tests.then_some(environment.pytest) })
}
