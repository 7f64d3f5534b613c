use std::{
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

pub struct Repo(TempDir);

impl Repo {
    /// A repository whose one commit, on `main`, has these files.
    pub fn new(files: &[(&str, &str)]) -> Self {
        let repo = Self(tempfile::tempdir().unwrap());
        repo.git(&["init", "-q", "-b", "main"]);
        // Two repositories with the same first commit are one repository.
        repo.commit(&[&[("origin.txt", repo.path().to_str().unwrap())], files].concat());
        repo
    }

    pub fn with_check(command: &str) -> Self {
        Self::new(&[(".crewbus/config.toml", &format!("[checks]\ndefault = '''{command}'''\n"))])
    }

    pub fn with_config(config: &str, files: &[(&str, &str)]) -> Self {
        Self::new(&[&[(".crewbus/config.toml", config)], files].concat())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, path: &str, text: &str) -> PathBuf {
        let path = self.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        path
    }

    pub fn commit(&self, files: &[(&str, &str)]) {
        for (path, text) in files {
            self.write(path, text);
            self.git(&["add", path]);
        }
        self.git(&["commit", "-qm", "The user's commit"]);
    }

    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(self.path()).args(["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]).args(args);
        let output = git.env("GIT_CONFIG_GLOBAL", "/dev/null").output().unwrap();
        assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    /// A file as `crew/integration` has it.
    #[track_caller]
    pub fn merged(&self, path: &str) -> String {
        self.git(&["show", &format!("crew/integration:{path}")])
    }
}
