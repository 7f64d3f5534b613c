//! Opens the programs that a developer uses, wherever they are installed, for reading only.

use std::{
    ffi::OsString,
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use super::{environment::LOCATION_VARIABLES, owner::Owner};
use crate::{files, sandbox::policy::Policy, shell};

/// Toolchains, version managers and the files that choose a version, relative to the home.
const TOOLCHAINS_IN_HOME: [&str; 27] = [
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
/// System files that may be links into a hidden folder, such as `/run` or `/mnt`.
const SYSTEM_FILES: [&str; 5] = ["/etc/resolv.conf", "/etc/hosts", "/etc/localtime", "/run/current-system", "/bin/sh"];
/// A folder of programs with one of these beside it is part of an installation, which its programs need whole.
const INSTALLATION_FOLDERS: [&str; 6] = ["lib", "lib64", "libexec", "versions", "installs", "pkg/tool"];
/// The usual names of an installation's folder of programs.
const PROGRAM_FOLDERS: [&str; 4] = ["bin", "sbin", "shims", "condabin"];
/// These are not searched for links, because they hold thousands of programs and no link into a home.
const SYSTEM_PROGRAM_FOLDERS: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];
const MAX_SHEBANG_BYTES: u64 = 256;

/// Opens the toolchains that the owner has installed.
pub fn open_installed(policy: &mut Policy, owner: &Owner) {
    for relative_path in TOOLCHAINS_IN_HOME {
        policy.allow_if_harmless(&owner.home.join(relative_path));
        policy.allow_if_harmless(&owner.locate(relative_path));
    }
    for folder in version_folders(owner) {
        for version in links_in(&folder) {
            policy.allow_if_harmless(&version);
        }
    }
    for path in SYSTEM_FILES {
        policy.allow_if_harmless(Path::new(path));
    }
    for variable in LOCATION_VARIABLES {
        for path in owner.paths_in(variable) {
            policy.allow_if_harmless(&path);
        }
    }
    for folder in owner.paths_in("PATH") {
        if !SYSTEM_PROGRAM_FOLDERS.iter().any(|system_folder| folder == Path::new(system_folder)) {
            open_program_folder(policy, owner, &folder);
        }
    }
}

/// Opens the programs and scripts that a command runs, wherever they are kept.
pub fn open_for_command(policy: &mut Policy, owner: &Owner, command: &[OsString]) {
    for program in shell::files_run_by(command, &owner.home) {
        open_program(policy, owner, &program);
        if let Some(interpreter) = shebang_interpreter(&program) {
            open_program(policy, owner, &interpreter);
        }
    }
}

/// The folders in which version managers keep one entry for each version. An entry may be a link to an installation
/// elsewhere.
fn version_folders(owner: &Owner) -> Vec<PathBuf> {
    let mut folders = vec![
        owner.tool_folder("PYENV_ROOT", ".pyenv").join("versions"),
        owner.tool_folder("RBENV_ROOT", ".rbenv").join("versions"),
        owner.tool_folder("RUSTUP_HOME", ".rustup").join("toolchains"),
    ];
    for tool in files::readable_entries(&owner.locate(".local/share/mise/installs")) {
        folders.push(tool.path());
    }
    folders
}

fn links_in(folder: &Path) -> Vec<PathBuf> {
    let links = files::readable_entries(folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.map(|entry| entry.path()).collect()
}

/// Opens a folder that is on `PATH`, and what the programs in it need.
fn open_program_folder(policy: &mut Policy, owner: &Owner, folder: &Path) {
    policy.allow_if_harmless(folder);
    // The name stands for any program in the folder. The file need not exist.
    open_installation(policy, owner, &folder.join("program"));
    // Installers such as pipx and npm put only a link on PATH.
    for program in links_in(folder) {
        open_program(policy, owner, &program);
    }
}

fn open_program(policy: &mut Policy, owner: &Owner, program: &Path) {
    policy.allow_if_harmless(program);
    open_installation(policy, owner, program);

    // The `python` of a virtual environment is a link out of it, so the environment is found from the link's own path.
    if let Some(virtual_environment) = program.parent().and_then(Path::parent)
        && virtual_environment.join("pyvenv.cfg").is_file()
    {
        policy.allow_if_harmless(virtual_environment);
    }
}

/// Opens the Node packages or the installation that a program belongs to, if it belongs to one.
fn open_installation(policy: &mut Policy, owner: &Owner, program: &Path) {
    let real_path = program.canonicalize().unwrap_or_else(|_| program.to_owned());
    let outermost_node_modules = real_path.ancestors().filter(|ancestor| ancestor.ends_with("node_modules")).last();
    if let Some(packages) = outermost_node_modules {
        policy.allow_if_harmless(packages);
    }
    if let Some(prefix) = installation_prefix(owner, &real_path) {
        policy.allow_if_harmless(&prefix);
    }
}

/// The top folder of the installation that a program belongs to, such as `/opt/go` for `/opt/go/bin/go`.
fn installation_prefix(owner: &Owner, program: &Path) -> Option<PathBuf> {
    let folder = program.parent()?.canonicalize().ok()?;
    let prefix = folder.parent()?;
    let is_installation = PROGRAM_FOLDERS.iter().any(|name| folder.ends_with(name))
        && INSTALLATION_FOLDERS.iter().any(|name| prefix.join(name).is_dir());

    // `~/.local` looks like an installation, but holds every program's data.
    let is_shared = owner.home.join(".local").canonicalize().is_ok_and(|local| local == prefix);
    // A git repository with `bin` and `lib` is someone's project, unless it is a version manager or Homebrew.
    let is_project =
        prefix.join(".git").exists() && !prefix.join("libexec").is_dir() && !prefix.join("Cellar").is_dir();
    (is_installation && !is_shared && !is_project).then(|| prefix.to_owned())
}

/// The program that a script's `#!` line names.
fn shebang_interpreter(script: &Path) -> Option<PathBuf> {
    let mut reader = BufReader::new(File::open(script).ok()?.take(MAX_SHEBANG_BYTES));
    let mut first_line = String::new();
    reader.read_line(&mut first_line).ok()?;
    first_line.strip_prefix("#!")?.split_whitespace().next().map(PathBuf::from)
}
