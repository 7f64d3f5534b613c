//! `crewbus demo`.

use crate::support::{Process, crewbus};

/// What the demo must print, in this order.
const EXPECTED_PHRASES: [&str; 12] = [
    "shell scripts standing in for AI agents",
    "Watch it at http://127.0.0.1:",
    "cy       lost t-1",
    "ana      finished t-1",
    "bo       cannot start t-3 yet: ana has greet.sh",
    "had its work on t-4 rejected",
    "finished t-4",
    "asked the Chief",
    "so the demo answers \"down\" for the Chief",
    "finished t-5",
    "Add divide",
    "crewbus work ana --with claude-code",
];

#[test]
fn the_demo_prints_its_four_stories_in_order_and_leaves_no_files_behind() {
    let home = tempfile::tempdir().unwrap();
    let temp_folder = tempfile::tempdir().unwrap();

    // The demo has a bus of its own, so it must ignore a token in the user's environment.
    let mut command = crewbus(home.path());
    command.arg("demo").env("TMPDIR", temp_folder.path()).env("CREWBUS_TOKEN", "the user's own");
    let mut demo = Process::spawn(&mut command);
    assert_eq!(demo.exit_code(), 0);

    let output = demo.stdout();
    let mut remaining = output.as_str();
    for phrase in EXPECTED_PHRASES {
        let Some((_, after)) = remaining.split_once(phrase) else { panic!("{phrase:?} is missing, or out of order") };
        remaining = after;
    }

    assert_eq!(home.path().read_dir().unwrap().count(), 0);
    assert_eq!(temp_folder.path().read_dir().unwrap().count(), 0);
}
