//! `crewbus demo`.

use crate::support::{Process, crewbus};

#[test]
fn the_demo_tells_its_four_stories_from_the_ledger_and_leaves_nothing_behind() {
    let (home, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut demo = Process::spawn(
        crewbus(home.path()).arg("demo").env("TMPDIR", scratch.path()).env("CREWBUS_TOKEN", "the user's own"),
    );
    assert_eq!(demo.exit_code(), 0);
    let text = demo.stdout();
    let mut rest = text.as_str();
    for line in [
        "shell scripts standing in for AI agents",
        "Watch it at http://127.0.0.1:",
        "cy       lost t-1",
        "ana      finished t-1",
        "bo       cannot start t-3 yet: ana has greet.sh",
        "was sent back on t-4",
        "finished t-4",
        "asked the Chief",
        "so the demo answers \"down\" for the Chief",
        "finished t-5",
        "Merge t-5: Add divide",
        "crewbus work ana --with claude-code",
    ] {
        rest = rest.split_once(line).unwrap_or_else(|| panic!("{line:?} is missing, or out of order")).1;
    }
    assert_eq!([&home, &scratch].map(|directory| directory.path().read_dir().unwrap().count()), [0, 0]);
}
