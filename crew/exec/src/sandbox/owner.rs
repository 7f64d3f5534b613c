//! The user who runs the crew: their environment, and where their private files are.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use nix::unistd::{Uid, User};

/// People's files, other programs' temporary files, and nearly every socket.
const PRIVATE_AREAS: [&str; 10] =
    ["/home", "/root", "/Users", "/tmp", "/var/tmp", "/run", "/var/run", "/mnt", "/media", "/Volumes"];
const PRIVATE_AREA_VARIABLES: [&str; 6] =
    ["TMPDIR", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"];

/// A folder of the home that a variable can move. A slot's home has it at its usual place.
struct MovableFolder {
    variable: &'static str,
    place: &'static str,
}

const MOVABLE_FOLDERS: [MovableFolder; 5] = [
    MovableFolder { variable: "CARGO_HOME", place: ".cargo" },
    MovableFolder { variable: "MISE_CONFIG_DIR", place: ".config/mise" },
    MovableFolder { variable: "XDG_CACHE_HOME", place: ".cache" },
    MovableFolder { variable: "XDG_CONFIG_HOME", place: ".config" },
    MovableFolder { variable: "XDG_DATA_HOME", place: ".local/share" },
];

/// The home is hidden anyway. These stay so when a folder above them is opened, or when they are links that lead out.
const CREDENTIALS_IN_HOME: [&str; 29] = [
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".netrc",
    ".git-credentials",
    ".gitconfig",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".vault-token",
    ".terraform.d",
    ".password-store",
    ".claude",
    ".claude.json",
    ".codex",
    ".gemini",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/gcloud",
    ".config/gh",
    ".config/git",
    ".config/containers",
    ".config/mise/age.txt",
    ".config/pypoetry/auth.toml",
    ".local/share/keyrings",
    ".local/share/uv/credentials",
];
/// Each names credentials that are kept somewhere else.
const CREDENTIAL_VARIABLES: [&str; 20] = [
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_CONFIG_DIR",
    "CLAUDE_CONFIG_DIR",
    "CLOUDSDK_CONFIG",
    "CODEX_HOME",
    "CREWBUS_SERVICE_CREDS",
    "DOCKER_CERT_PATH",
    "DOCKER_CONFIG",
    "GH_CONFIG_DIR",
    "GIT_CONFIG_GLOBAL",
    "GNUPGHOME",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "KUBECONFIG",
    "NETRC",
    "NPM_CONFIG_USERCONFIG",
    "PGPASSFILE",
    "SSH_AUTH_SOCK",
    "XAUTHORITY",
];
/// Root owns these, and so could read them even without its capabilities.
const CREDENTIALS_OF_ROOT: [&str; 6] =
    ["/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private"];

pub struct Owner {
    pub env: BTreeMap<OsString, OsString>,
    pub home: PathBuf,
}

impl Owner {
    pub fn current() -> Self {
        Self { env: std::env::vars_os().collect(), home: dirs::home_dir().unwrap_or_else(|| "/nonexistent".into()) }
    }

    /// The absolute paths in a variable, which may hold a list as `PATH` does.
    pub fn paths_in(&self, variable: impl AsRef<OsStr>) -> Vec<PathBuf> {
        let paths = self.env.get(variable.as_ref()).into_iter().flat_map(std::env::split_paths);
        // A device, as in GIT_CONFIG_GLOBAL=/dev/null, is nobody's file.
        paths.filter(|path| path.is_absolute() && !path.starts_with("/dev")).collect()
    }

    /// Where a tool keeps its files: where the variable says, or else at this place in the home.
    pub fn location(&self, variable: &str, default: &str) -> PathBuf {
        self.paths_in(variable).pop().unwrap_or_else(|| self.home.join(default))
    }

    /// Where the owner has what is usually at `place` in a home.
    pub fn path_of(&self, place: &Path) -> PathBuf {
        let moved = |folder: &MovableFolder| {
            let inner = place.strip_prefix(folder.place).ok()?;
            Some(self.paths_in(folder.variable).pop()?.join(inner))
        };
        MOVABLE_FOLDERS.iter().find_map(moved).unwrap_or_else(|| self.home.join(place))
    }

    /// Where a process with a home of its own would look for one of the owner's paths, from the top of that home.
    pub fn places_of(&self, path: &Path) -> Vec<PathBuf> {
        let usual = |folder: &MovableFolder| {
            let inner = path.strip_prefix(self.paths_in(folder.variable).pop()?).ok()?;
            Some(Path::new(folder.place).join(inner))
        };
        MOVABLE_FOLDERS.iter().filter_map(usual).chain(path.strip_prefix(&self.home).map(Path::to_owned)).collect()
    }

    pub fn private_areas(&self) -> Vec<PathBuf> {
        let mut areas = Vec::from(PRIVATE_AREAS.map(PathBuf::from));
        areas.extend(PRIVATE_AREA_VARIABLES.iter().flat_map(|variable| self.paths_in(variable)));
        areas.push(self.home.clone());
        // A system account's home can be a folder such as /usr/sbin, and is then not its own.
        let listed_home = User::from_uid(Uid::current()).ok().flatten().map(|user| user.dir);
        areas.extend(listed_home.filter(|home| is_own(home)));
        areas
    }

    pub fn credentials(&self) -> Vec<PathBuf> {
        let mut paths = Vec::from(CREDENTIALS_IN_HOME.map(|path| self.home.join(path)));
        paths.extend(CREDENTIAL_VARIABLES.iter().flat_map(|variable| self.paths_in(variable)));
        paths.extend(CREDENTIALS_IN_HOME.map(|place| self.path_of(Path::new(place))));
        if Uid::current().is_root() {
            paths.extend(CREDENTIALS_OF_ROOT.map(PathBuf::from));
        }
        paths
    }
}

fn is_own(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    path.metadata().is_ok_and(|metadata| metadata.uid() == Uid::current().as_raw())
}
