//! What a change does to a project's tests, and the edits that put the old tests on the new code.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::{
    additions::only_adds_tests,
    definitions::{Comparison, Definition, Revision},
    outline::{Outline, Part, syntax::is_readable_language},
    paths::{extension, is_named_like_a_test, is_settings_file},
    rust_source,
    settings::{Manifest, narrows_cargo_build},
};

/// A file that differs between two commits.
#[derive(Clone)]
pub struct ChangedFile {
    pub path: String,
    /// Whether it belongs to the tests, by the project's settings or else by its name.
    pub is_test_file: bool,
    pub old: Option<FileVersion>,
    pub new: Option<FileVersion>,
}

#[derive(Clone)]
pub struct FileVersion {
    /// Two versions have the same id exactly if they have the same content.
    pub content_id: String,
    /// It is `None` if the file is binary or too large, or if [`ChangedFile::needs_text`] is false.
    pub text: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Tests,
    RunnerSettings,
    Manifest(Manifest),
    RustSource,
    Code,
}

/// How the old tests are put back.
#[derive(Clone, Copy, PartialEq)]
pub enum Restoration {
    /// The tests are exactly the old ones.
    OldTestsOnly,
    /// New test files stay, and a Rust test that has only moved stays where it now is. Some changes cannot even be
    /// built or checked without those.
    KeepingNewTests,
}

/// A change to one file of the new commit.
#[derive(Debug, PartialEq)]
pub struct Edit {
    pub path: String,
    pub content: Content,
}

#[derive(Debug, PartialEq)]
pub enum Content {
    /// The file is as the old commit has it, or absent if that lacks it.
    AsBefore,
    Text(String),
}

#[derive(Default)]
pub struct TestChange {
    files: Vec<ChangedFile>,
    /// The files in which existing tests, their helpers, their data or the runner's settings are changed or removed.
    pub altered_paths: Vec<String>,
    /// The tests that the changed files had, each with what has become of it.
    pub revisions: Vec<Revision>,
    pub added: Vec<Definition>,
}

impl ChangedFile {
    fn role(&self) -> Role {
        if is_settings_file(&self.path) {
            Role::RunnerSettings
        } else if self.is_test_file {
            Role::Tests
        } else if let Some(manifest) = Manifest::at(&self.path) {
            Role::Manifest(manifest)
        } else if extension(&self.path) == "rs" {
            Role::RustSource
        } else {
            Role::Code
        }
    }

    /// Whether its text is looked at. For other files it is enough to know that they differ.
    pub fn needs_text(&self) -> bool {
        match self.role() {
            Role::Tests => is_readable_language(&self.path),
            Role::Manifest(_) | Role::RustSource => true,
            Role::RunnerSettings | Role::Code => false,
        }
    }

    fn old_text(&self) -> &str {
        self.old.as_ref().and_then(|version| version.text.as_deref()).unwrap_or_default()
    }

    fn new_text(&self) -> &str {
        self.new.as_ref().and_then(|version| version.text.as_deref()).unwrap_or_default()
    }

    fn outline(&self, version: Option<&FileVersion>) -> Option<Outline> {
        let part = match self.role() {
            Role::Tests => Part::Whole,
            Role::RustSource => Part::InlineTests,
            _ => return None,
        };
        Outline::parse(&self.path, version?.text.as_deref()?, part)
    }

    fn definitions(&self, version: Option<&FileVersion>) -> Vec<Definition> {
        let Some(version) = version else { return Vec::new() };
        let text = version.text.as_deref().unwrap_or_default();
        let found = self.outline(Some(version)).map(|outline| Definition::all_in(&self.path, text, &outline));
        let found = found.unwrap_or_default();
        if found.is_empty() && self.role() == Role::Tests && is_named_like_a_test(&self.path) {
            return vec![Definition::whole_file(&self.path, &version.content_id)];
        }
        found
    }

    /// Whether it changes what the existing tests check, or how they are run.
    fn alters_tests(&self) -> bool {
        let old = self.outline(self.old.as_ref());
        let new = self.outline(self.new.as_ref());
        let only_adds = old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| only_adds_tests(old, new));
        match self.role() {
            Role::Code => false,
            Role::RunnerSettings => true,
            Role::Manifest(_) => self.restored_manifest().is_some(),
            Role::Tests if self.old.is_some() => !only_adds,
            Role::Tests => {
                let mut statements = new.iter().flat_map(|new| &new.statements);
                statements.any(|statement| statement.any(&|inner| inner.patches_imports))
            }
            Role::RustSource => {
                let had_tests = old.is_some_and(|old| !old.statements.is_empty());
                (had_tests && !only_adds) || rust_source::changes_examples(self.old_text(), self.new_text())
            }
        }
    }

    fn restored_manifest(&self) -> Option<String> {
        let Role::Manifest(manifest) = self.role() else { return None };
        // A package that comes or goes as a whole takes its settings with it. pytest, though, reads any such file.
        let is_read_by_pytest = matches!(manifest, Manifest::Pyproject | Manifest::SetupCfg);
        let is_shared_with_runner = is_read_by_pytest || manifest == Manifest::ViteConfig;
        if (self.old.is_none() || self.new.is_none()) && !is_shared_with_runner {
            return None;
        }
        manifest.with_settings_of(self.new_text(), self.old_text())
    }
}

impl TestChange {
    pub fn new(files: Vec<ChangedFile>) -> Self {
        let old_tests = files.iter().flat_map(|file| file.definitions(file.old.as_ref())).collect();
        let new_tests = files.iter().flat_map(|file| file.definitions(file.new.as_ref())).collect();
        let mut comparison = Comparison::new(old_tests, new_tests);

        // A file that counted as one test has not lost it when we can now find single tests there.
        let kept_paths: HashSet<_> = files.iter().filter(|file| file.new.is_some()).map(|file| &file.path).collect();
        comparison.revisions.retain(|Revision { old, .. }| !(old.name.is_empty() && kept_paths.contains(&old.path)));

        let files = with_renamed_rust_sources(files, &comparison.revisions);
        let altered_paths = files.iter().filter(|file| file.alters_tests()).map(|file| file.path.clone()).collect();
        Self { files, altered_paths, revisions: comparison.revisions, added: comparison.added }
    }

    /// Whether tests may have been switched off by a setting that cannot be put back by itself.
    pub fn may_switch_tests_off(&self) -> bool {
        let is_cargo_manifest = |file: &&ChangedFile| file.role() == Role::Manifest(Manifest::Cargo);
        self.files.iter().filter(is_cargo_manifest).any(|file| narrows_cargo_build(file.new_text(), file.old_text()))
    }

    /// Whether every altered file is one whose tests we know by name.
    pub fn alters_only_known_tests(&self) -> bool {
        let known = self.revisions.iter().map(|revision| &revision.old).filter(|test| !test.name.is_empty());
        let known_paths: HashSet<_> = known.map(|test| &test.path).collect();
        self.altered_paths.iter().all(|path| known_paths.contains(path))
    }

    /// The edits that turn the new commit into its code with the old commit's tests.
    pub fn edits_to_restore(&self, restoration: Restoration) -> Vec<Edit> {
        let keeps_new_tests = restoration == Restoration::KeepingNewTests;
        let altered_paths: HashSet<_> = self.altered_paths.iter().collect();
        let mut edits = Vec::new();
        for file in &self.files {
            if keeps_new_tests && !altered_paths.contains(&file.path) {
                continue;
            }
            let content = match file.role() {
                Role::Code => None,
                Role::Tests | Role::RunnerSettings => Some(Content::AsBefore),
                Role::Manifest(_) if file.new.is_none() => file.restored_manifest().map(|_| Content::AsBefore),
                Role::Manifest(_) => file.restored_manifest().map(Content::Text),
                Role::RustSource => self.restored_rust_source(file, keeps_new_tests).map(Content::Text),
            };
            edits.extend(content.map(|content| Edit { path: file.path.clone(), content }));
        }
        edits
    }

    fn restored_rust_source(&self, file: &ChangedFile, keeps_new_tests: bool) -> Option<String> {
        let code = file.new.as_ref()?.text.as_deref()?;
        let mut old_text = file.old_text().to_owned();
        if keeps_new_tests {
            let own = Vec::from_iter(self.revisions.iter().filter(|revision| revision.old.path == file.path));
            let has_only_moved = |revision: &&&Revision| {
                !revision.is_rewritten() && revision.new.as_ref().is_some_and(|new| new.path != file.path)
            };
            let moved = Vec::from_iter(own.iter().filter(has_only_moved).map(|revision| revision.old.range.clone()));
            if !moved.is_empty() && moved.len() == own.len() {
                return None;
            }
            old_text = rust_source::without_ranges(&old_text, moved);
        }
        Some(rust_source::with_tests_of(code, &old_text, keeps_new_tests)).filter(|restored| restored != code)
    }
}

/// Joins a deleted Rust source file and an added one into one changed file, if all its tests have gone there.
fn with_renamed_rust_sources(mut files: Vec<ChangedFile>, revisions: &[Revision]) -> Vec<ChangedFile> {
    let mut destinations: HashMap<&str, BTreeSet<&str>> = HashMap::new();
    for Revision { old, new } in revisions {
        destinations.entry(&old.path).or_default().extend(new.as_ref().map(|new| new.path.as_str()));
    }
    let rust_sources = files.iter().enumerate().filter(|(_, file)| file.role() == Role::RustSource);
    let positions: HashMap<String, usize> =
        rust_sources.map(|(position, file)| (file.path.clone(), position)).collect();

    for (old_path, new_paths) in destinations {
        if let [new_path] = Vec::from_iter(new_paths)[..]
            && let Some(&from) = positions.get(old_path)
            && let Some(&to) = positions.get(new_path)
            && files[from].new.is_none()
            && files[to].old.is_none()
        {
            files[to].old = files[from].old.take();
        }
    }
    files.retain(|file| file.old.is_some() || file.new.is_some());
    files
}

#[cfg(test)]
mod tests;
