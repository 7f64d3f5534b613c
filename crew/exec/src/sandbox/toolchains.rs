//! Opens the programs that a developer uses, wherever they are installed, for reading only.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use super::{environment, owner::Owner, policy::Policy};
use crate::shell;

/// Version managers and the files that choose a version, in the home.
const TOOLCHAINS: [&str; 27] = [
    ".asdf",
    ".bun/bin",
    ".cache/ms-playwright",
    ".cache/puppeteer",
    ".cargo/bin",
    ".cargo/env",
    ".deno/bin",
    ".fnm",
    ".local/bin",
    ".local/lib",
    ".local/pipx",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pipx",
    ".local/share/pypoetry",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".node-version",
    ".nvm",
    ".nvmrc",
    ".pyenv",
    ".python-version",
    ".rbenv",
    ".rustup",
    ".sdkman",
    ".tool-versions",
    ".volta",
];
/// The system's own, which may be links into `/run` or `/mnt`.
const SYSTEM_FILES: [&str; 5] = ["/etc/resolv.conf", "/etc/hosts", "/etc/localtime", "/run/current-system", "/bin/sh"];
/// A folder of programs with one of these beside it is part of an installation, which its programs need whole.
const INSTALLATION_FOLDERS: [&str; 6] = ["lib", "lib64", "libexec", "versions", "installs", "pkg/tool"];
const PROGRAM_FOLDERS: [&str; 4] = ["bin", "sbin", "shims", "condabin"];
/// These hold thousands of programs, and no link into a home.
const SYSTEM_PROGRAM_FOLDERS: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];
const SHEBANG_BYTES: u64 = 256;

pub fn open(policy: &mut Policy, owner: &Owner) {
    for place in TOOLCHAINS {
        policy.allow_if_harmless(&owner.home.join(place));
        policy.allow_if_harmless(&owner.path_of(Path::new(place)));
    }
    for version in version_folders(owner).iter().flat_map(|folder| links_in(folder)) {
        policy.allow_if_harmless(&version);
    }
    for path in SYSTEM_FILES {
        policy.allow_if_harmless(Path::new(path));
    }
    for path in environment::LOCATIONS.iter().flat_map(|variable| owner.paths_in(variable)) {
        policy.allow_if_harmless(&path);
    }
    for folder in owner.paths_in("PATH") {
        if SYSTEM_PROGRAM_FOLDERS.iter().any(|system| folder == Path::new(system)) {
            continue;
        }
        policy.allow_if_harmless(&folder);
        open_installation(policy, owner, &folder.join("program"));
        // Installers such as pipx and npm put only a link on PATH.
        for program in links_in(&folder) {
            open_program(policy, owner, &program);
        }
    }
}

/// Where version managers keep one entry for each version. An entry may be a link to an installation elsewhere.
fn version_folders(owner: &Owner) -> Vec<PathBuf> {
    let mut folders = vec![
        owner.location("PYENV_ROOT", ".pyenv").join("versions"),
        owner.location("RBENV_ROOT", ".rbenv").join("versions"),
        owner.location("RUSTUP_HOME", ".rustup").join("toolchains"),
    ];
    let of_mise = fs::read_dir(owner.path_of(Path::new(".local/share/mise/installs")));
    folders.extend(of_mise.into_iter().flatten().flatten().map(|tool| tool.path()));
    folders
}

fn links_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path()).collect()
}

/// Opens the programs and scripts that a command runs, wherever they are kept.
pub fn open_for_command(policy: &mut Policy, owner: &Owner, command: &[OsString]) {
    for program in shell::files_run_by(command, &owner.home) {
        open_program(policy, owner, &program);
        if let Some(interpreter) = interpreter_of(&program) {
            open_program(policy, owner, &interpreter);
        }
    }
}

fn open_program(policy: &mut Policy, owner: &Owner, program: &Path) {
    policy.allow_if_harmless(program);
    open_installation(policy, owner, program);
    // The `python` of a virtual environment is a link out of it.
    if let Some(environment) = program.ancestors().nth(2).filter(|above| above.join("pyvenv.cfg").is_file()) {
        policy.allow_if_harmless(environment);
    }
}

/// Opens the Node packages or the installation that a program belongs to, if it belongs to one.
fn open_installation(policy: &mut Policy, owner: &Owner, program: &Path) {
    let real = program.canonicalize().unwrap_or_else(|_| program.to_owned());
    if let Some(packages) = real.ancestors().filter(|above| above.ends_with("node_modules")).last() {
        policy.allow_if_harmless(packages);
    }
    let Some(folder) = real.parent().and_then(|folder| folder.canonicalize().ok()) else { return };
    let Some(prefix) = folder.parent() else { return };
    let is_installation = PROGRAM_FOLDERS.iter().any(|name| folder.ends_with(name))
        && INSTALLATION_FOLDERS.iter().any(|name| prefix.join(name).is_dir());
    // `~/.local` holds every program's data, and a repository with `bin` and `lib` is someone's project.
    let is_shared = owner.home.join(".local").canonicalize().is_ok_and(|local| local == prefix);
    let is_project =
        prefix.join(".git").exists() && !prefix.join("libexec").is_dir() && !prefix.join("Cellar").is_dir();
    if is_installation && !is_shared && !is_project {
        policy.allow_if_harmless(prefix);
    }
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut first_line = String::new();
    BufReader::new(File::open(script).ok()?.take(SHEBANG_BYTES)).read_line(&mut first_line).ok()?;
    first_line.strip_prefix("#!")?.split_whitespace().next().map(PathBuf::from)
}
