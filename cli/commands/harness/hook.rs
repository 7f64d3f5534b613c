//! `crewbus hook`, which a harness runs at each event of a session.
//!
//! It always exits 0. A harness takes exit code 2 for a denial, and shows any other code to the user.

use std::ffi::OsString;

use crewbus_harness::{Harness, hook::HookMode};
use crewbus_hooks::relay;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = format!("The harness that runs the hook: {}", Harness::list_ids()))]
    pub harness: Harness,
}

/// `words` are those after `hook`. They have not been through the argument parser, because its errors exit 2.
pub fn run(words: &[OsString]) {
    let Some(harness) = words.iter().find_map(|word| Harness::from_name(word.to_str()?)) else {
        output::note(format!("crewbus: name the harness: crewbus hook {}", Harness::ALL.map(Harness::id).join("|")));
        return;
    };
    let Some(response) = relay::respond(harness, HookMode::from_arguments(harness, words)) else { return };
    // If the harness has closed our output, there is nobody to report that to.
    if output::print(&response.text).is_ok() {
        response.confirm_printed();
    }
}
