//! Gives a slot a Python of its own, where the owner's would import the project from the owner's working tree.
//!
//! That is what `pip install -e .` arranges. So the slot gets a virtual environment in its home, a *layer*, which sees
//! the owner's installed packages but has its own copy of each editable install, pointed at the slot. Whatever a command
//! installs goes into the layer, and the owner's environment is left as it is.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokio::{process::Command, time::timeout};

use super::{Confinement, owner::Owner};
use crate::{files, shell};

const LAYERS_FOLDER: &str = ".python-layers";
/// Python reads `.pth` files in the order of their names, and the others may import the owner's packages.
const OWNERS_PACKAGES_FILE: &str = "00-owners-packages.pth";
const PACKAGING_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
/// A larger file is not one of the small scripts that an installer writes.
const MAX_SCRIPT_BYTES: u64 = 64 * 1024;
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
/// It removes the current folder from the path first, so that no file of the project is imported.
const QUERY: &str = r#"
import sys
sys.path[:] = [path for path in sys.path if path]
import json, os, site
user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
print(json.dumps({
    "version": "%d.%d" % sys.version_info[:2],
    "bin": os.path.dirname(sys.executable),
    "user_bin": os.path.join(site.getuserbase(), "bin") if user else None,
    "base_program": os.path.realpath(sys.executable if sys.prefix == sys.base_prefix else sys._base_executable),
    "base_prefix": sys.base_prefix,
    "is_virtual": sys.prefix != sys.base_prefix,
    "package_folders": [path for path in user + site.getsitepackages() if os.path.isdir(path)],
}))
"#;

/// What each Python has said about itself. Starting one can take a tenth of a second.
static INSTALLATIONS: Mutex<BTreeMap<PathBuf, Installation>> = Mutex::new(BTreeMap::new());

/// One of the owner's Pythons.
#[derive(Clone, Deserialize)]
struct Installation {
    version: String,
    bin: PathBuf,
    user_bin: Option<PathBuf>,
    base_program: PathBuf,
    base_prefix: PathBuf,
    is_virtual: bool,
    package_folders: Vec<PathBuf>,
}

/// Makes a layer for the Python on the owner's `PATH`, if it needs one. Returns the layer's folder of programs.
pub async fn layer_for_path(confinement: &mut Confinement) -> Result<Option<PathBuf>> {
    let folders = Owner::current().paths_in("PATH");
    let mut programs = folders.iter().flat_map(|folder| [folder.join("python3"), folder.join("python")]);
    match programs.find(|program| files::is_executable_file(program)) {
        Some(program) => layer_for(&program, confinement).await,
        None => Ok(None),
    }
}

/// Makes a layer for each virtual environment that a script names by its full path, and has the script use that.
pub async fn with_layers(script: &str, confinement: &mut Confinement) -> Result<String> {
    let mut result = script.to_owned();
    if !script.contains("/bin/") {
        return Ok(result);
    }
    let home = Owner::current().home;
    for word in shell::all_commands(script).iter().flatten() {
        let Some((folder, _)) = word.rsplit_once('/').filter(|(folder, _)| folder.ends_with("/bin")) else { continue };
        if let Some(program) = shell::existing_file(&format!("{folder}/python"), &home)
            && is_in_virtual_environment(&program)
            && let Some(layer) = layer_for(&program, confinement).await?
        {
            result = result.replace(folder, &layer.to_string_lossy());
        }
    }
    Ok(result)
}

fn is_in_virtual_environment(program: &Path) -> bool {
    program.ancestors().nth(2).is_some_and(|prefix| prefix.join("pyvenv.cfg").is_file())
}

/// Whether the top of the working tree, or a folder directly under it, holds a package that can be installed.
fn has_python_package(tree: &Path) -> bool {
    let mut folders = [tree.to_owned()].into_iter().chain(files::readable_entries(tree).map(|entry| entry.path()));
    folders.any(|folder| PACKAGING_FILES.iter().any(|name| folder.join(name).is_file()))
}

async fn layer_for(program: &Path, confinement: &mut Confinement) -> Result<Option<PathBuf>> {
    let has_package = has_python_package(&confinement.slot.tree());
    if !has_package && !is_in_virtual_environment(program) {
        return Ok(None);
    }
    let Some(python) = Installation::ask(program).await? else { return Ok(None) };

    let bin_in_slot = confinement.relocation.path(&python.bin);
    if let Some(own_bin) = bin_in_slot.as_ref().filter(|bin| bin.is_dir()) {
        // `setup` has made the same environment in the slot.
        return Ok(Some(own_bin.clone()));
    }
    let path_files = python.path_files();
    let is_editable = path_files.values().any(|text| relocate_lines(text, confinement) != *text);
    // With no sandbox to stop it, `pip install -e .` in one slot would point everyone at that slot.
    let could_be_changed = python.is_virtual && has_package && !confinement.sandbox.is_enabled();
    if bin_in_slot.is_none() && !is_editable && !could_be_changed {
        return Ok(None);
    }

    let name = python.bin.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let name = &name[name.len().saturating_sub(40)..];
    let root = files::make_directory_under(&confinement.slot.home(), &Path::new(LAYERS_FOLDER).join(name))?;
    let layer = Layer { python: &python, root };
    layer.write(&path_files, confinement).context("cannot give the slot a Python environment of its own")?;
    Ok(Some(layer.root.join("bin")))
}

/// A `.pth` file may name the owner's tree through a link.
fn relocate_lines(text: &str, confinement: &Confinement) -> String {
    let relocate = |line: &str| match confinement.relocation.path(Path::new(line.trim_end())) {
        Some(path) => format!("{}\n", path.display()),
        None => confinement.relocation.text(line),
    };
    text.split_inclusive('\n').map(relocate).collect()
}

fn read_script(path: &Path) -> Option<String> {
    let mut text = String::new();
    path.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= MAX_SCRIPT_BYTES)?;
    File::open(path).ok()?.read_to_string(&mut text).ok()?;
    Some(text)
}

impl Installation {
    /// Returns `None` if the program exits without answering as Python 3 does, as a version manager's shim may. One that
    /// hangs or is killed is an error, since a check without a layer could import the owner's code.
    async fn ask(program: &Path) -> Result<Option<Self>> {
        if let Some(known) = INSTALLATIONS.lock().expect("no holder panics").get(program) {
            return Ok(Some(known.clone()));
        }
        let problem = format!("cannot ask {} where it finds its packages", program.display());
        let query = Command::new(program).args(["-c", QUERY]).env_remove("PYTHONPATH").kill_on_drop(true).output();
        let output = timeout(QUERY_TIMEOUT, query).await.context(problem.clone())?.context(problem.clone())?;
        ensure!(output.status.code().is_some(), "{problem} ({})", output.status);

        let last_line = output.stdout.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        let Ok(python) = serde_json::from_slice::<Self>(last_line) else { return Ok(None) };
        INSTALLATIONS.lock().expect("no holder panics").insert(program.to_owned(), python.clone());
        Ok(Some(python))
    }

    /// The text of each file that adds to the import path, by its name: the `.pth` files, and the modules that some of
    /// them load for an editable install.
    fn path_files(&self) -> BTreeMap<String, String> {
        let mut found = BTreeMap::new();
        for entry in self.package_folders.iter().rev().flat_map(|folder| files::readable_entries(folder)) {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_wanted = name.ends_with(".pth") || (name.contains("editable") && name.ends_with(".py"));
            if is_wanted && let Some(text) = read_script(&entry.path()) {
                found.insert(name, text);
            }
        }
        found
    }
}

struct Layer<'a> {
    python: &'a Installation,
    root: PathBuf,
}

impl Layer<'_> {
    /// Adds what the layer lacks, and so keeps what `setup` has installed there. It also opens what the layer needs.
    fn write(&self, path_files: &BTreeMap<String, String>, confinement: &mut Confinement) -> io::Result<()> {
        let python = self.python;
        let home = python.base_program.parent().unwrap_or(&python.base_program).display();
        let settings = format!("home = {home}\ninclude-system-site-packages = false\nversion = {}\n", python.version);
        add_file(&self.root.join("pyvenv.cfg"), &settings)?;

        let packages = Path::new("lib").join(format!("python{}", python.version)).join("site-packages");
        let packages = files::make_directory_under(&self.root, &packages)?;
        // Some distributions look for packages under `lib64`.
        add_link(Path::new("lib"), &self.root.join("lib64"))?;
        let folders: String = python.package_folders.iter().map(|folder| format!("{}\n", folder.display())).collect();
        add_file(&packages.join(OWNERS_PACKAGES_FILE), &folders)?;
        for (name, text) in path_files {
            add_file(&packages.join(name), &relocate_lines(text, confinement))?;
        }

        let readable = &mut confinement.access.read;
        readable.extend(python.package_folders.iter().cloned());
        readable.extend([python.base_program.clone(), python.base_prefix.join("lib")]);
        self.write_programs(confinement)
    }

    fn write_programs(&self, confinement: &mut Confinement) -> io::Result<()> {
        let python = self.python;
        let bin = files::make_directory_under(&self.root, Path::new("bin"))?;
        for name in ["python".to_owned(), "python3".to_owned(), format!("python{}", python.version)] {
            add_link(&python.base_program, &bin.join(name))?;
        }
        add_file(&bin.join("activate"), &format!("export PATH=\"{}:$PATH\"\n", bin.display()))?;

        let owners_python = format!("{}/python", python.bin.display());
        let is_in_owners_tree = confinement.relocation.path(&python.bin).is_some();
        let folders = python.user_bin.iter().chain([&python.bin]);
        for entry in folders.flat_map(|folder| files::readable_entries(folder)) {
            let program = entry.path();
            let copy = bin.join(entry.file_name());
            if !files::is_executable_file(&program) || entry.file_name().as_encoded_bytes().starts_with(b"python") {
                continue;
            }
            let starts_python = |text: &String| text.lines().take(2).any(|line| line.contains(&owners_python));
            if let Some(script) = read_script(&program).filter(starts_python) {
                add_file(&copy, &script.replacen(&owners_python, &format!("{}/python", bin.display()), 1))?;
            } else if is_in_owners_tree {
                // The slot's `PATH` no longer has the owner's folder, where a compiled tool such as ruff would be found.
                add_link(&program, &copy)?;
                confinement.access.read.push(program);
            }
        }
        Ok(())
    }
}

fn unless_it_exists(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

/// It follows no link that a command may have left at `path`.
fn add_file(path: &Path, text: &str) -> io::Result<()> {
    let created = File::options().write(true).create_new(true).mode(0o755).open(path);
    unless_it_exists(created.and_then(|mut file| file.write_all(text.as_bytes())))
}

fn add_link(target: &Path, path: &Path) -> io::Result<()> {
    unless_it_exists(symlink(target, path))
}
