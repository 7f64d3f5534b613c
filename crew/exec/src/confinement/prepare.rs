//! Turns a [`Confinement`] and a command into the command line and the environment that run it in the sandbox.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::{
    Confinement,
    advice::Advisor,
    environment,
    home::{self, HomeContents},
    owner::Owner,
    tool_settings, toolchains,
};
use crate::{
    access::Sharing,
    helper::{self, Helper, confine},
    sandbox::{
        Mechanism,
        bubblewrap::Overlay,
        landlock_support::LandlockSupport,
        policy::{Level, Policy},
        seatbelt,
    },
    variables,
};

/// Everything that is needed to start one command, and to clean up after it.
#[derive(Default)]
pub struct PreparedCommand {
    /// The words that start the sandbox, and then those of the command.
    pub command: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    /// How many of the sandbox's own processes stay above the command.
    pub sandbox_depth: usize,
    /// The command's `TMPDIR`.
    pub temporary_directory: Option<TempDir>,
    /// A file that will exist once the sandbox is set up and the command has started.
    pub started_marker: Option<PathBuf>,
    pub home: HomeContents,
    pub advisor: Option<Advisor>,
}

impl PreparedCommand {
    /// Prepares a command to run in the sandbox. This also fills the slot's home.
    pub fn sandboxed(confinement: &Confinement, command: &[OsString]) -> Result<Self> {
        let owner = Owner::current();
        let mut policy = confinement.policy(&owner)?;
        toolchains::open_for_command(&mut policy, &owner, command);
        let temporary_directory =
            tempfile::Builder::new().prefix("slot-").permissions(Permissions::from_mode(0o700)).tempdir()?;
        policy.allow(temporary_directory.path(), Level::Write);

        let mut env = environment::for_slot(&confinement.relocated(&owner), &policy, confinement)?;
        env.insert("TMPDIR".into(), temporary_directory.path().into());

        let home = home::prepare(&owner, &policy, confinement, &env)?;
        let overlays = if confinement.sandbox.has_overlays() {
            home::cache_overlays(&owner, &confinement.slot)?
        } else {
            Vec::new()
        };

        let started_marker = confinement.slot.scratch().join("started");
        let mut words = confinement.sandbox_command_line(&policy, &overlays, Some(&started_marker))?;
        words.extend_from_slice(command);
        let advisor = Advisor::new(owner, policy, &env, confinement, command);

        Ok(Self {
            command: words,
            env,
            sandbox_depth: confinement.sandbox.process_depth(),
            temporary_directory: Some(temporary_directory),
            started_marker: Some(started_marker),
            home,
            advisor: Some(advisor),
        })
    }

    /// Prepares a command to run with the sandbox off. It inherits nearly all of our environment.
    pub fn unsandboxed(confinement: &Confinement, command: Vec<OsString>) -> Self {
        let mut env = confinement.relocated(&Owner::current()).env;
        for name in variables::never_inherited() {
            env.remove(OsStr::new(name));
        }
        Self { command, env, ..Self::default() }
    }
}

impl Confinement {
    /// The words to put before a command so that it runs in this sandbox. They are for a program that git starts in the
    /// slot's tree, such as a filter. With the sandbox off there are none.
    pub fn command_prefix(&self) -> Result<Vec<OsString>> {
        if !self.sandbox.is_enabled() {
            return Ok(Vec::new());
        }
        let owner = Owner::current();
        let policy = self.policy(&owner)?;

        let mut words: Vec<OsString> = vec!["/usr/bin/env".into(), "-i".into()];
        for (name, value) in environment::for_slot(&self.relocated(&owner), &policy, self)? {
            let mut assignment = name;
            assignment.push("=");
            assignment.push(value);
            words.push(assignment);
        }
        words.extend(self.sandbox_command_line(&policy, &[], None)?);
        Ok(words)
    }

    /// The owner, with variables that lead into the slot where they led into the owner's working tree.
    fn relocated(&self, owner: &Owner) -> Owner {
        Owner { env: self.relocation.environment(&owner.env, &self.access), home: owner.home.clone() }
    }

    /// The policy for any command here. The order matters: hiding comes first, so that the later steps can open parts
    /// of what is hidden, and can tell what is secret.
    fn policy(&self, owner: &Owner) -> Result<Policy> {
        let mut policy = Policy::new(self.has_network);
        self.hide_private_paths(&mut policy, owner);

        toolchains::open_installed(&mut policy, owner);
        if self.sandbox.is_landlock_alone() {
            for file in tool_settings::harmless_files_above(&self.slot.root) {
                policy.allow_in_place(&file);
            }
        }
        policy.allow(&helper::crewbus_program()?, Level::Read);

        self.open_requested_paths(&mut policy);
        for folder in [self.slot.tree(), self.slot.home(), self.slot.scratch()] {
            policy.allow(&folder, Level::Write);
        }
        Ok(policy)
    }

    fn hide_private_paths(&self, policy: &mut Policy, owner: &Owner) {
        for folder in owner.private_folders() {
            policy.hide(&folder);
        }

        let credentials = owner.credential_paths();
        let settings_with_credentials = tool_settings::files_with_credentials(owner);
        for secret in credentials.iter().chain(&settings_with_credentials).chain(&self.hidden_paths) {
            policy.hide_secret(secret);
        }
    }

    /// Opens the paths that `access` asks for.
    fn open_requested_paths(&self, policy: &mut Policy) {
        for path in &self.access.read {
            policy.allow(path, Level::Read);
        }
        for file in &self.access.home_files {
            // A read-only file is linked into the slot's home, so the link's target has to be open. Others are copied.
            if file.sharing == Sharing::ReadOnly {
                policy.allow(&file.source, Level::Read);
            }
        }
        for path in &self.access.sockets {
            policy.allow_sockets(path);
        }
        for path in &self.access.write {
            policy.allow(path, Level::Write);
        }
    }

    /// The words that come before the command: those of the mechanism, and then those of the `confine` helper.
    fn sandbox_command_line(
        &self,
        policy: &Policy,
        overlays: &[Overlay],
        started_marker: Option<&Path>,
    ) -> Result<Vec<OsString>> {
        let landlock = LandlockSupport::detect();
        let is_landlock_alone = self.sandbox.is_landlock_alone();
        let can_open_single_sockets = !is_landlock_alone || landlock.limits_sockets();
        let needs_single_sockets = !policy.sockets.is_empty() && !policy.allows_all_sockets();
        ensure!(
            can_open_single_sockets || !needs_single_sockets,
            "on this kernel Landlock cannot open one socket alone. Install bubblewrap, or connect over TCP, or open them \
             all with sockets = [\"/\"] under [{}]",
            self.settings_table
        );

        let mut words = match &self.sandbox.mechanism {
            Some(Mechanism::Bubblewrap(bubblewrap)) => {
                bubblewrap.command_line(policy, overlays, &self.slot.tree(), landlock)
            }
            Some(Mechanism::Seatbelt) => seatbelt::command_line(policy),
            Some(Mechanism::Landlock) | None => Vec::new(),
        };
        let options = confine::Options {
            policy: policy.clone(),
            landlock,
            is_landlock_alone,
            started_marker: started_marker.map(Path::to_owned),
        };
        words.extend(Helper::Confine(options).command_line()?);
        Ok(words)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{access::Access, sandbox::Sandbox, slot_paths::SlotPaths};

    /// Whether a check can read `file`, in a readable folder outside the home that `variable` names.
    fn can_check_read(variable: &str, file: &str) -> bool {
        let scratch = tempfile::tempdir().unwrap();
        let open_folder = scratch.path().join("opt");
        let named_folder = open_folder.join("harness");
        let file = named_folder.join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, "made-up secret").unwrap();

        let env = BTreeMap::from([(variable.into(), named_folder.into())]);
        let owner = Owner { env, home: scratch.path().join("home") };
        let confinement = Confinement {
            sandbox: Sandbox { mechanism: Some(Mechanism::Landlock) },
            slot: SlotPaths { root: scratch.path().join("slot") },
            hidden_paths: Vec::new(),
            relocation: Default::default(),
            // Temporary folders are hidden. Opening this one makes it stand for a system folder such as `/opt`.
            access: Access { read: vec![open_folder], ..Access::default() },
            has_network: false,
            settings_table: "sandbox.check",
        };
        confinement.policy(&owner).unwrap().can_read(&file)
    }

    #[test]
    fn a_harness_s_login_stays_hidden_when_a_variable_moves_it_out_of_the_home() {
        for (variable, login) in [
            ("GEMINI_CLI_HOME", ".gemini/oauth_creds.json"),
            ("GEMINI_CLI_HOME", ".env"),
            ("CODEX_HOME", "auth.json"),
            ("CLAUDE_CONFIG_DIR", ".credentials.json"),
            ("CLAUDE_SECURESTORAGE_CONFIG_DIR", ".credentials.json"),
            ("ANTHROPIC_CONFIG_DIR", "configs/default.json"),
        ] {
            assert!(!can_check_read(variable, login), "${variable}/{login}");
        }
    }

    #[test]
    fn the_rest_of_gemini_s_home_is_not_a_secret() {
        assert!(can_check_read("GEMINI_CLI_HOME", ".nvm/bin/node"));
    }
}
