//! Reads the names of the packages that a manifest, such as `package.json`, depends on.

use std::collections::BTreeSet;

use crewbus_local::input::parse_toml;
use serde_json::Value;

/// A key with one of these endings holds dependencies, as do `devDependencies` and `optional-dependencies`.
const DEPENDENCY_KEYS: [&str; 5] = ["dependencies", "dependency-groups", "require", "require-dev", "requires"];
/// These hold named groups of dependencies.
const LISTS_OF_GROUPS: [&str; 2] = ["optional-dependencies", "dependency-groups"];

#[derive(Clone, Copy)]
pub enum Manifest {
    Json,
    Toml,
    PipRequirements,
    GoModule,
    Gemfile,
}

impl Manifest {
    /// The kind of manifest at this path, if it is one.
    pub fn at(path: &str) -> Option<Self> {
        let name = path.rsplit('/').next()?;
        match name {
            "package.json" | "composer.json" => Some(Self::Json),
            "Cargo.toml" | "pyproject.toml" => Some(Self::Toml),
            "go.mod" => Some(Self::GoModule),
            "Gemfile" => Some(Self::Gemfile),
            _ if path.to_lowercase().contains("requirements") && (name.ends_with(".txt") || name.ends_with(".in")) => {
                Some(Self::PipRequirements)
            }
            _ => None,
        }
    }

    /// Returns `None` if the manifest is malformed.
    pub fn packages(self, text: &str) -> Option<BTreeSet<String>> {
        let text = text.trim_start_matches('\u{feff}');
        let mut packages = BTreeSet::new();
        match self {
            Self::Json => collect_from_tables(&serde_json::from_str(text).ok()?, &mut packages),
            Self::Toml => collect_from_tables(&parse_toml(text, "").ok()?, &mut packages),
            Self::PipRequirements => packages.extend(text.split(['\r', '\n']).filter_map(python_package)),
            Self::GoModule => packages.extend(text.lines().filter_map(go_module)),
            Self::Gemfile => packages.extend(text.lines().filter_map(gem)),
        }
        Some(packages)
    }
}

/// Looks at every level, since Cargo and Poetry nest their tables under targets, workspaces and groups.
fn collect_from_tables(table: &Value, packages: &mut BTreeSet<String>) {
    for (key, value) in table.as_object().into_iter().flatten() {
        let key = key.to_lowercase();
        if LISTS_OF_GROUPS.contains(&key.as_str()) {
            for group in value.as_object().into_iter().flat_map(|groups| groups.values()) {
                collect_from_list(group, packages);
            }
        } else if DEPENDENCY_KEYS.iter().any(|ending| key.ends_with(ending)) {
            collect_from_list(value, packages);
        } else {
            collect_from_tables(value, packages);
        }
    }
}

fn collect_from_list(list: &Value, packages: &mut BTreeSet<String>) {
    match list {
        Value::Array(requirements) => {
            packages.extend(requirements.iter().filter_map(Value::as_str).filter_map(python_package));
        }
        Value::Object(by_name) => {
            // Cargo can give a package another name.
            let real_names = by_name.iter().map(|(name, details)| details["package"].as_str().unwrap_or(name));
            packages.extend(real_names.map(str::to_owned));
        }
        _ => {}
    }
}

/// The name in a requirement such as `Flask[async]>=3`, in the form that pip compares. An address stands for itself.
fn python_package(requirement: &str) -> Option<String> {
    let requirement = requirement.trim().trim_start_matches("-e ");
    let first_word = requirement.split_whitespace().next()?;
    if first_word.contains("://") {
        return Some(first_word.to_owned());
    }
    let name = first_word.split(|character: char| !character.is_alphanumeric() && !"._-".contains(character)).next()?;
    name.starts_with(char::is_alphanumeric).then(|| name.to_lowercase().replace(['_', '.'], "-"))
}

fn go_module(line: &str) -> Option<String> {
    let mut words = line.trim().trim_start_matches("require ").split_whitespace();
    let module = words.next()?;
    let has_version = words.next()?.starts_with('v');
    (has_version && module.contains('.')).then(|| module.to_owned())
}

fn gem(line: &str) -> Option<String> {
    let arguments = line.trim().strip_prefix("gem ")?;
    arguments.split(['"', '\'']).nth(1).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_manifest_gives_its_packages_however_it_is_saved() {
        for (path, text, expected) in [
            ("web/package.json", r#"{"name":"x","dependencies":{"a":"1"},"devDependencies":{"@b/c":"2"}}"#, "@b/c a"),
            ("Cargo.toml", "[dependencies]\na = '1'\n[target.x.dev-dependencies]\nb = { package = 'c' }\n", "a c"),
            (
                "pyproject.toml",
                "[project]\ndependencies = ['A_b[x]>=1']\noptional-dependencies.web = ['c']\n[dependency-groups]\ndev = ['d']\n",
                "a-b c d",
            ),
            (
                "requirements/dev.txt",
                "# Tools\n\n-r base.txt\nFlask==3  # web\ngit+https://x/y\n",
                "flask git+https://x/y",
            ),
            ("go.mod", "module a.b/c\ngo 1.22\nrequire x.y/z v1.0.0\nrequire (\n\tq.r/s v2.0.0\n)\n", "q.r/s x.y/z"),
            ("Gemfile", "source 'x'\ngem 'rails', '7'\n  gem \"pg\"\n", "pg rails"),
        ] {
            for saved in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
                let packages = Vec::from_iter(Manifest::at(path).unwrap().packages(&saved).unwrap());
                assert_eq!(packages.join(" "), expected, "{saved:?}");
            }
        }
        assert!(Manifest::Json.packages("{ not json").is_none());
        assert!(Manifest::at("src/notes.txt").is_none());
    }
}
