//! A temporary git repository that stands for the user's project.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

const CONFIG_PATH: &str = ".crewbus/config.toml";

/// A repository that is removed when the test ends. Its methods take files as `(path, text)` pairs.
pub struct Repo(TempDir);

impl Repo {
    /// A repository with one commit, on `main`, which holds these files and `origin.txt`.
    pub fn new(files: &[(&str, &str)]) -> Self {
        let repo = Self(tempfile::tempdir().unwrap());
        repo.git(&["init", "-q", "-b", "main"]);

        // crewbus identifies a repository by its first commit, so each one needs a first commit of its own.
        let unique_file = ("origin.txt", repo.path().to_str().unwrap());
        repo.commit(&[&[unique_file], files].concat());
        repo
    }

    /// A repository whose default check is this shell command.
    pub fn with_check(command: &str) -> Self {
        Self::with_config(&format!("[checks]\ndefault = '''{command}'''\n"), &[])
    }

    /// A repository with these crewbus settings and these other files.
    pub fn with_config(config: &str, files: &[(&str, &str)]) -> Self {
        Self::new(&[&[(CONFIG_PATH, config)], files].concat())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Writes a file without committing it, and returns its full path.
    pub fn write(&self, path: &str, text: &str) -> PathBuf {
        let path = self.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// Writes these files, and commits them along with whatever is already staged.
    pub fn commit(&self, files: &[(&str, &str)]) {
        for (path, text) in files {
            self.write(path, text);
            self.git(&["add", path]);
        }
        self.git(&["commit", "-qm", "The user's commit"]);
    }

    /// Runs git, expects it to succeed, and returns its output without the trailing whitespace.
    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        let output = Command::new("git")
            .current_dir(self.path())
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .args(["-c", "user.name=Test", "-c", "user.email=test@example.invalid"])
            .args(args)
            .output()
            .unwrap();
        assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    /// Clones only the last commit into `destination`.
    #[track_caller]
    pub fn shallow_clone(&self, destination: &Path) {
        // git ignores `--depth` when the source is a plain path.
        let url = format!("file://{}", self.path().display());
        self.git(&["clone", "-q", "--depth=1", &url, destination.to_str().unwrap()]);
    }

    /// The full name of every ref, one on each line.
    #[track_caller]
    pub fn refs(&self) -> String {
        self.git(&["for-each-ref", "--format=%(refname)"])
    }

    /// The text of a file on `crew/integration`.
    #[track_caller]
    pub fn merged(&self, path: &str) -> String {
        self.git(&["show", &format!("crew/integration:{path}")])
    }

    /// The paths that differ between `main` and `crew/integration`, one on each line.
    #[track_caller]
    pub fn merged_paths(&self) -> String {
        self.git(&["diff", "--name-only", "main", "crew/integration"])
    }

    /// The commit that `crew/integration` points at.
    #[track_caller]
    pub fn integration_head(&self) -> String {
        self.git(&["rev-parse", "crew/integration"])
    }

    /// Whether `crew/integration` has every commit of `main`.
    #[track_caller]
    pub fn integration_contains_main(&self) -> bool {
        self.git(&["rev-list", "crew/integration..main"]).is_empty()
    }
}
