//! Has a check's test runner report on each test, and reads what it has written.
//!
//! The check's command stays as it is. Each runner is asked through its environment, so it may sit behind `make`, `npm`
//! or a script. A runner that does not answer leaves only the check's exit code.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Result, ensure};
use crewbus_exec::{KeptLines, Launch, OutputSink, files};
use crewbus_protocol::task::Commit;
use crewbus_repo::slot::Slot;
use crewbus_suite::TestResults;
use nix::fcntl::OFlag;
use walkdir::WalkDir;

/// Of one run, no more reports than these are read.
const MAX_REPORTS: usize = 2_000;
const MAX_TOTAL_BYTES: u64 = 128 * 1024 * 1024;
const NODE_PRELOAD: &str = include_str!("node/report_tests.cjs");
/// These hold installed packages, whose own test reports are not the project's.
const FOLDERS_WITHOUT_REPORTS: [&str; 3] = ["--exclude=node_modules/", "--exclude=.venv/", "--exclude=site-packages/"];

/// The reports of one run of a check.
pub struct TestReports {
    /// What `cargo test` prints about single tests.
    pub cargo_lines: KeptLines,
    folder: PathBuf,
    /// This is by the file system's clock.
    requested_at: SystemTime,
}

/// What a project's own settings say about its runners.
#[derive(Default)]
struct RunnerSettings {
    uses_vitest_or_jest: bool,
    /// A report that the project asks for itself must not be redirected, since its check may read it.
    configures_node_report: bool,
    configures_pytest_report: bool,
}

impl RunnerSettings {
    async fn read(slot: &Slot, commit: &Commit) -> Result<Self> {
        let words = r#"junitxml|junit-xml|outputFile|testResultsProcessor|"(vitest|jest)[" ]"#;
        let names = ["package.json", "*.config.*", "pyproject.toml", "*pytest.*", "setup.cfg", "tox.ini"];
        let pathspecs = names.map(|name| format!(":(glob)**/{name}"));
        let mut grep =
            vec!["grep", "-hoIE", "--no-line-number", "--no-column", "--no-color", words, commit.as_str(), "--"];
        grep.extend(pathspecs.iter().map(String::as_str));

        let output = slot.git().output(&grep).await?;
        // The code 1 means that nothing was found.
        let has_searched = matches!(output.status.code(), Some(0 | 1));
        ensure!(has_searched, "`git grep` failed ({}): {}", output.status, String::from_utf8_lossy(&output.stderr));

        let mut settings = Self::default();
        for word in String::from_utf8_lossy(&output.stdout).lines() {
            match word {
                "junitxml" | "junit-xml" => settings.configures_pytest_report = true,
                "outputFile" | "testResultsProcessor" => settings.configures_node_report = true,
                _ => settings.uses_vitest_or_jest = true,
            }
        }
        Ok(settings)
    }
}

impl TestReports {
    /// Changes the environment of `launch`, which is to run a check on `commit`.
    pub async fn request(slot: &Slot, commit: &Commit, launch: &mut Launch) -> Result<Self> {
        let scratch = slot.paths.scratch();
        let folder = files::make_directory_under(&scratch, Path::new("test-reports"))?;
        let settings = RunnerSettings::read(slot, commit).await?;

        if !settings.configures_pytest_report {
            // pytest expands the variable, so a check that runs it in several folders leaves a report for each.
            let option = format!("--junitxml={}/pytest/${{PWD}}/report.xml", folder.display());
            launch.extra_options.insert("PYTEST_ADDOPTS", shlex::try_quote(&option)?.into_owned());
        }
        if settings.uses_vitest_or_jest && !settings.configures_node_report {
            let preload = scratch.join("report_tests.cjs");
            fs::write(&preload, NODE_PRELOAD)?;
            launch.extra_options.insert("NODE_OPTIONS", format!("--require {}", serde_json::to_string(&preload)?));
            launch.set_env("CREWBUS_TEST_REPORTS", &folder);
        }
        launch.set_env("GOTESTSUM_JUNITFILE", folder.join("gotestsum.xml"));
        if let Ok(nextest) = which::which("cargo-nextest") {
            let programs = files::make_directory_under(&scratch, Path::new("test-programs"))?;
            write_nextest_wrapper(&programs.join("cargo-nextest"), &nextest, &folder)?;
            launch.extra_path.push(programs);
        }

        let requested_at = folder.metadata()?.modified()?;
        Ok(Self { cargo_lines: KeptLines::new(TestResults::is_cargo_line), folder, requested_at })
    }

    /// Reads the reports, once the check has ended. One that cannot be read is noted in the log, and left out.
    pub async fn read(self, slot: &Slot, sink: &OutputSink) -> Result<TestResults> {
        // The check may have put a link in the folder's place.
        let entries = WalkDir::new(&self.folder).follow_root_links(false).sort_by_file_name().into_iter().flatten();
        let requested =
            entries.map(|entry| entry.into_path()).filter(|path| path.extension().is_some_and(|end| end == "xml"));
        let mut paths: Vec<_> = requested.take(MAX_REPORTS).collect();
        let cargo_lines = self.cargo_lines.take();
        if paths.is_empty() && cargo_lines.is_empty() {
            paths = self.reports_in_working_tree(slot).await?;
        }

        let sink = sink.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let mut results = TestResults::default();
            results.add_cargo_output(&cargo_lines);
            let mut bytes_left = MAX_TOTAL_BYTES;
            for path in paths {
                if let Err(error) = add_report(&mut results, &path, &mut bytes_left) {
                    sink.log_note(&format!("the test report {} cannot be read: {error:#}", path.display()));
                }
            }
            results
        });
        Ok(reading.await?)
    }

    /// The XML files that the check has written among the project's files.
    async fn reports_in_working_tree(&self, slot: &Slot) -> Result<Vec<PathBuf>> {
        let list_untracked = [&["ls-files", "--others"][..], &FOLDERS_WITHOUT_REPORTS].concat();
        let untracked = slot.git().list(&list_untracked, &["*.xml".to_owned()]).await?;
        let is_new = |path: &PathBuf| {
            path.symlink_metadata().and_then(|file| file.modified()).is_ok_and(|time| time >= self.requested_at)
        };
        Ok(untracked.iter().map(|path| slot.paths.tree().join(path)).filter(is_new).take(MAX_REPORTS).collect())
    }
}

/// nextest takes the path of its report only from a file of settings, which this script adds to its arguments.
fn write_nextest_wrapper(wrapper: &Path, nextest: &Path, reports: &Path) -> Result<()> {
    let nextest = shlex::try_quote(&nextest.to_string_lossy())?.into_owned();
    let reports = shlex::try_quote(&reports.to_string_lossy())?.into_owned();
    let script = format!(
        r#"#!/bin/sh
[ "$1" = nextest ] && [ -z "$NEXTEST" ] || exec {nextest} "$@"
shift
report={reports}/nextest-$$
printf "[profile.default.junit]\npath = '''%s.xml'''\n" "$report" >"$report.toml"
exec {nextest} nextest --tool-config-file "crewbus:$report.toml" "$@"
"#
    );
    fs::write(wrapper, script)?;
    Ok(fs::set_permissions(wrapper, fs::Permissions::from_mode(0o755))?)
}

/// A file that is not a JUnit report adds nothing.
fn add_report(results: &mut TestResults, path: &Path, bytes_left: &mut u64) -> Result<()> {
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags.bits()).open(path)?;
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), "it is not a regular file");
    ensure!(metadata.len() <= *bytes_left, "the reports together have over {MAX_TOTAL_BYTES} bytes");
    *bytes_left -= metadata.len();

    let mut bytes = Vec::new();
    file.take(metadata.len()).read_to_end(&mut bytes)?;
    let xml = String::from_utf8_lossy(&bytes);
    if xml.contains("<testsuite") { results.add_junit(&xml) } else { Ok(()) }
}
