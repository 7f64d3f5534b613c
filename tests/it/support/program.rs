//! How the tests run the `crewbus` program that cargo has built.

use std::{
    env,
    path::Path,
    process::{Command, Stdio},
};

use super::marks;

const PROGRAM: &str = env!("CARGO_BIN_EXE_crewbus");

/// A command that runs `crewbus` in `home`, without the developer's own bus or git identity.
///
/// The program comes first on its own `PATH`, so the scripts that it starts can call `crewbus` too.
pub fn crewbus(home: &Path) -> Command {
    let mut command = Command::new(PROGRAM);
    for (name, _) in env::vars() {
        if name.starts_with("CREWBUS_") && name != "CREWBUS_NATS_SERVER" {
            command.env_remove(name);
        }
    }

    let program_folder = Path::new(PROGRAM).parent().unwrap();
    let path = format!("{}:{}", program_folder.display(), env::var("PATH").unwrap());
    command
        .env("CREWBUS_HOME", home)
        .env("MARKS", marks::folder(home))
        .env("PATH", path)
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .current_dir(home)
        .stdin(Stdio::null());
    command
}
