//! Chooses the environment variables that a process in the sandbox gets. All others are withheld.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use anyhow::Result;
use wildmatch::WildMatch;

use super::{
    Confinement,
    credentials::{assigns_secret, is_secret_name, without_logins},
    owner::Owner,
};
use crate::{sandbox::policy::Policy, variables};

/// Variables that hold paths which tools need. Those paths are opened for reading.
pub const LOCATION_VARIABLES: [&str; 44] = [
    "ANDROID_HOME",
    "ASDF_DATA_DIR",
    "ASDF_DIR",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CONDA_PREFIX",
    "CPATH",
    "CURL_CA_BUNDLE",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "DEVELOPER_DIR",
    "DOTNET_ROOT",
    "FNM_DIR",
    "GEM_PATH",
    "GIT_EXEC_PATH",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "GOROOT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "JAVA_HOME",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "LOCALE_ARCHIVE",
    "MISE_DATA_DIR",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "NODE_PATH",
    "NPM_CONFIG_CAFILE",
    "NVM_BIN",
    "NVM_DIR",
    "PIP_CERT",
    "PIP_FIND_LINKS",
    "PKG_CONFIG_PATH",
    "PLAYWRIGHT_BROWSERS_PATH",
    "PYENV_ROOT",
    "PYTHONPATH",
    "RBENV_ROOT",
    "REQUESTS_CA_BUNDLE",
    "RUSTUP_HOME",
    "SDKROOT",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "VOLTA_HOME",
];

/// These are passed on even if they hold a password, because a proxy may be the only way out of the network.
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];

/// Patterns for the settings that are passed on, in upper or lower case. A setting is still withheld if it looks like a
/// credential or names a hidden path, and a URL in it loses its login.
const SETTING_VARIABLES: [&str; 61] = [
    // The user, the locale and the terminal.
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "TZ",
    "TERM",
    "COLORTERM",
    "NO_COLOR",
    "CI",
    "DO_NOT_TRACK",
    // Where an API is, when it is not at its usual address.
    "*_BASE_URL",
    "*_API_BASE",
    "HF_ENDPOINT",
    "HF_HUB_*",
    // Compilers.
    "AR",
    "CC",
    "CXX",
    "CFLAGS",
    "CPPFLAGS",
    "CXXFLAGS",
    "LDFLAGS",
    "MAKEFLAGS",
    "CMAKE_*",
    "MACOSX_DEPLOYMENT_TARGET",
    "OPENBLAS_*",
    "OMP_NUM_THREADS",
    "SOURCE_DATE_EPOCH",
    // Languages, their package managers and their version managers.
    "ASDF_*",
    "CARGO_*",
    "CGO_*",
    "COREPACK_*",
    "GOFLAGS",
    "GOINSECURE",
    "GONOPROXY",
    "GONOSUMDB",
    "GOPRIVATE",
    "GOPROXY",
    "GOSUMDB",
    "GOTOOLCHAIN",
    "GRADLE_OPTS",
    "JAVA_OPTS",
    "JAVA_TOOL_OPTIONS",
    "MAVEN_OPTS",
    "MISE_*",
    "NODE_ENV",
    "NODE_OPTIONS",
    "NODE_USE_*",
    "NPM_CONFIG_*",
    "PIP_*",
    "POETRY_*",
    "PYENV_VERSION",
    "PYTHON*",
    "RBENV_VERSION",
    "RUSTFLAGS",
    "RUSTUP_*",
    "RUST_*",
    "UV_*",
    "YARN_*",
    "CREWBUS_LOG",
];

/// A setting with one of these words in its name says where a tool should write.
const FOLDER_WORDS: [&str; 6] = ["DIR", "HOME", "CACHE", "PATH", "PREFIX", "FOLDER"];

/// The environment of a command in the sandbox.
pub fn for_slot(owner: &Owner, policy: &Policy, confinement: &Confinement) -> Result<BTreeMap<OsString, OsString>> {
    let mut env = inherited_variables(owner, policy, &confinement.access.env)?;

    let slot = &confinement.slot;
    let mut path = readable_paths(owner, policy, OsStr::new("PATH"));
    path.push(slot.bin());
    env.insert("PATH".into(), std::env::join_paths(path)?);
    env.insert("HOME".into(), slot.home().into());
    env.insert("CREWBUS_HOME".into(), slot.crewbus_home().into());

    // Java takes the home from the system's list of users, and not from HOME.
    env.insert("GRADLE_USER_HOME".into(), slot.home().join(".gradle").into());
    env.entry("MAVEN_OPTS".into()).or_default().push(format!(" -Duser.home={}", slot.home().display()));

    // mise asks whether to trust each new path of a project, and nobody is there to answer.
    env.insert("MISE_TRUSTED_CONFIG_PATHS".into(), slot.tree().into());
    // It would also take the owner's settings, which may lie above the slot, for those of a project.
    env.insert("MISE_CEILING_PATHS".into(), slot.root.clone().into());

    env.insert("PYENV_HOOK_PATH".into(), slot.pyenv_hooks().into());
    // As root, tar would try to give each file its recorded owner, which the sandbox does not allow.
    env.insert("TAR_OPTIONS".into(), "--no-same-owner".into());
    Ok(env)
}

/// The owner's variables that are passed on. `requested` has the patterns of those that the settings or a harness ask
/// for, which are passed on unchanged.
fn inherited_variables(owner: &Owner, policy: &Policy, requested: &[String]) -> Result<BTreeMap<OsString, OsString>> {
    let mut env = BTreeMap::new();
    for (variable, value) in &owner.env {
        let name = variable.to_string_lossy();
        if variables::never_inherited().any(|withheld| withheld == name) {
            continue;
        }

        let is_requested = requested.iter().any(|pattern| WildMatch::new(pattern).matches(&name));
        let is_location = matches_any(&LOCATION_VARIABLES, &name) && Path::new(value).is_absolute();
        if is_requested || matches_any(&PROXY_VARIABLES, &name) {
            env.insert(variable.clone(), value.clone());
        } else if is_location {
            let paths = readable_paths(owner, policy, variable);
            if !paths.is_empty() {
                env.insert(variable.clone(), std::env::join_paths(paths)?);
            }
        } else if is_harmless_setting(&name, value, policy) {
            env.insert(variable.clone(), without_logins(&value.to_string_lossy()).into());
        }
    }
    Ok(env)
}

/// Whether `name` matches one of the patterns, ignoring case.
fn matches_any(patterns: &[&str], name: &str) -> bool {
    patterns.iter().any(|pattern| WildMatch::new_case_insensitive(pattern).matches(name))
}

/// The paths in one of the owner's variables, without those that the process cannot read.
fn readable_paths(owner: &Owner, policy: &Policy, variable: &OsStr) -> Vec<PathBuf> {
    owner.paths_in(variable).into_iter().filter(|path| policy.can_read(path)).collect()
}

fn is_harmless_setting(name: &str, value: &OsStr, policy: &Policy) -> bool {
    let is_hidden_path = Path::new(value).is_absolute() && !policy.can_read(Path::new(value));
    matches_any(&SETTING_VARIABLES, name)
        && !is_secret_name(name)
        && !assigns_secret(&value.to_string_lossy())
        && !names_folder_to_write(name, value)
        && !is_hidden_path
}

/// Whether a setting says where to write, as `CARGO_HOME` and `PIP_CACHE_DIR` do. A tool has to write in the slot
/// instead.
fn names_folder_to_write(name: &str, value: &OsStr) -> bool {
    let uppercase = name.to_uppercase();
    Path::new(value).is_absolute() && FOLDER_WORDS.iter().any(|word| uppercase.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tools_setting_passes_unless_it_holds_a_credential_or_names_a_place_to_write() {
        let policy = Policy::new(true);
        for (name, value, passes) in [
            ("PIP_INDEX_URL", "https://mirror.example/simple/@scope", true),
            ("PIP_INDEX_URL", "https://mirror.example/simple?token=made-up", false),
            ("MAVEN_OPTS", "-Xmx1g -Dfile.encoding=UTF-8", true),
            ("MAVEN_OPTS", "-Xmx1g -Dhttp.proxyPassword=made-up", false),
            ("COREPACK_INTEGRITY_KEYS", "0", true),
            ("npm_config_registry", "https://mirror.example", true),
            ("npm_config__auth", "made-up", false),
            ("CARGO_REGISTRY_TOKEN", "made-up", false),
            ("POETRY_HTTP_BASIC_MIRROR_PASSWORD", "made-up", false),
            ("CARGO_TARGET_DIR", "/usr", false),
            ("OPENAI_BASE_URL", "http://127.0.0.1:1", true),
            ("OPENAI_API_KEY", "made-up", false),
            ("DATABASE_URL", "postgres://localhost/live", false),
        ] {
            assert_eq!(is_harmless_setting(name, OsStr::new(value), &policy), passes, "{name}={value}");
        }
    }
}
