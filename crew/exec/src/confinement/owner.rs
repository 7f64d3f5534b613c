//! The owner, who is the user that runs the crew: their environment, and where their private files are.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::unistd::{Uid, User};

/// These folders hold people's files, other programs' temporary files, and nearly every socket.
const PRIVATE_FOLDERS: [&str; 10] =
    ["/home", "/root", "/Users", "/tmp", "/var/tmp", "/run", "/var/run", "/mnt", "/media", "/Volumes"];
/// Variables that name more such folders.
const PRIVATE_FOLDER_VARIABLES: [&str; 6] =
    ["TMPDIR", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"];

/// A folder of the home that a variable can move elsewhere. A slot's home always has it at its default path.
struct MovableFolder {
    variable: &'static str,
    /// Relative to the home.
    default_path: &'static str,
}

const MOVABLE_FOLDERS: [MovableFolder; 5] = [
    MovableFolder { variable: "CARGO_HOME", default_path: ".cargo" },
    MovableFolder { variable: "MISE_CONFIG_DIR", default_path: ".config/mise" },
    MovableFolder { variable: "XDG_CACHE_HOME", default_path: ".cache" },
    MovableFolder { variable: "XDG_CONFIG_HOME", default_path: ".config" },
    MovableFolder { variable: "XDG_DATA_HOME", default_path: ".local/share" },
];

/// Well-known credentials, relative to the home. The whole home is hidden anyway, but these stay hidden when a folder
/// above them is opened, or when they are links that lead out of the home.
pub const CREDENTIALS_IN_HOME: &[&str] = &[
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
    ".config/anthropic",
    ".config/gcloud",
    ".config/gh",
    ".config/git",
    ".config/containers",
    ".config/mise/age.txt",
    ".config/pypoetry/auth.toml",
    ".local/share/keyrings",
    ".local/share/uv/credentials",
];
/// Variables that name credentials which are kept somewhere else.
const CREDENTIAL_VARIABLES: &[&str] = &[
    "ANTHROPIC_CONFIG_DIR",
    "ANTHROPIC_IDENTITY_TOKEN_FILE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_CONFIG_DIR",
    "CLAUDE_CODE_CLIENT_KEY",
    "CLAUDE_CODE_FEDERATION_CACHE_DIR",
    "CLAUDE_CODE_HOST_CREDS_FILE",
    "CLAUDE_CONFIG_DIR",
    "CLAUDE_SECURESTORAGE_CONFIG_DIR",
    "CLAUDE_SESSION_IDENTITY_TOKEN_FILE",
    "CLAUDE_SESSION_INGRESS_TOKEN_FILE",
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
    "OPENAI_IDENTITY_TOKEN_FILE",
    "PGPASSFILE",
    "SSH_AUTH_SOCK",
    "XAUTHORITY",
];
/// Gemini CLI's login and keys, relative to `GEMINI_CLI_HOME`. That variable is not among [`CREDENTIAL_VARIABLES`],
/// because it names a whole home, in which there may be toolchains too.
const CREDENTIALS_IN_GEMINI_HOME: [&str; 2] = [".gemini", ".env"];
/// Root owns these files, so it could read them even without its capabilities.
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
        let Some(value) = self.env.get(variable.as_ref()) else { return Vec::new() };
        // A device, as in `GIT_CONFIG_GLOBAL=/dev/null`, is not one of the owner's files.
        std::env::split_paths(value).filter(|path| path.is_absolute() && !path.starts_with("/dev")).collect()
    }

    /// The absolute path in a variable. If it holds a list, this is the last one.
    pub fn path_in(&self, variable: &str) -> Option<PathBuf> {
        self.paths_in(variable).pop()
    }

    /// The folder where a tool keeps its files: the one that `variable` names, or else `default_path` in the home.
    pub fn tool_folder(&self, variable: &str, default_path: &str) -> PathBuf {
        self.path_in(variable).unwrap_or_else(|| self.home.join(default_path))
    }

    /// Where the owner has the file that is by default at `relative_path` in a home. A variable such as
    /// `XDG_CONFIG_HOME` may have moved it.
    pub fn locate(&self, relative_path: &str) -> PathBuf {
        for folder in &MOVABLE_FOLDERS {
            if let Ok(rest) = Path::new(relative_path).strip_prefix(folder.default_path)
                && let Some(moved_to) = self.path_in(folder.variable)
            {
                return moved_to.join(rest);
            }
        }
        self.home.join(relative_path)
    }

    /// The reverse of [`Self::locate`]: where a process with a home of its own would look for one of the owner's paths,
    /// relative to that home.
    pub fn paths_relative_to_home(&self, path: &Path) -> Vec<PathBuf> {
        let mut relative_paths = Vec::new();
        for folder in &MOVABLE_FOLDERS {
            if let Some(moved_to) = self.path_in(folder.variable)
                && let Ok(rest) = path.strip_prefix(moved_to)
            {
                relative_paths.push(Path::new(folder.default_path).join(rest));
            }
        }
        if let Ok(relative_path) = path.strip_prefix(&self.home) {
            relative_paths.push(relative_path.to_owned());
        }
        relative_paths
    }

    /// The folders that are hidden, except for the toolchains in them.
    pub fn private_folders(&self) -> Vec<PathBuf> {
        let mut folders = Vec::from(PRIVATE_FOLDERS.map(PathBuf::from));
        for variable in PRIVATE_FOLDER_VARIABLES {
            folders.extend(self.paths_in(variable));
        }
        folders.push(self.home.clone());

        // The home in the system's list of users may differ from `HOME`. For a system account it can be a folder such
        // as `/usr/sbin`, which the account does not own.
        if let Ok(Some(user)) = User::from_uid(Uid::current())
            && is_owned_by_current_user(&user.dir)
        {
            folders.push(user.dir);
        }
        folders
    }

    /// The files and folders that are known to hold credentials.
    pub fn credential_paths(&self) -> Vec<PathBuf> {
        let mut paths: Vec<_> = CREDENTIALS_IN_HOME.iter().map(|relative_path| self.home.join(relative_path)).collect();
        for variable in CREDENTIAL_VARIABLES {
            paths.extend(self.paths_in(variable));
        }
        for gemini_home in self.paths_in("GEMINI_CLI_HOME") {
            paths.extend(CREDENTIALS_IN_GEMINI_HOME.map(|relative_path| gemini_home.join(relative_path)));
        }
        paths.extend(CREDENTIALS_IN_HOME.iter().map(|relative_path| self.locate(relative_path)));
        if Uid::current().is_root() {
            paths.extend(CREDENTIALS_OF_ROOT.map(PathBuf::from));
        }
        paths
    }
}

fn is_owned_by_current_user(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.uid() == Uid::current().as_raw())
}
