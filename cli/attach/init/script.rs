//! Our lines in git's hooks.

use std::path::{Path, PathBuf};

use crewbus_exec::shell::file_name;

pub const HOOKS: [&str; 3] = ["pre-commit", "pre-push", "reference-transaction"];
const BEGIN: &str = "# crewbus guards this repository; `crewbus init --undo` removes these lines.";
const END: &str = "# End of crewbus's lines.";
const ASIDE: &str = "before-crewbus";

/// Where a hook that is not a shell script is kept. Ours then runs it.
pub fn aside(hook: &Path) -> PathBuf {
    hook.with_added_extension(ASIDE)
}

/// A link to that, under the hook's own name, since some hooks go by the name that they are run under.
pub fn alias(hook: &Path) -> PathBuf {
    hook.with_file_name(ASIDE).join(hook.file_name().expect("a hook is a file"))
}

/// Only a refusal stops git, and not a crewbus that is missing or broken. `fallback` is for a git whose `PATH` lacks it.
fn block(hook: &str, fallback: Option<&str>) -> String {
    let fallback = fallback.and_then(|path| Some(format!(" || command -v {}", shlex::try_quote(path).ok()?)));
    let found = format!("crewbus_program=$(command -v crewbus{})", fallback.unwrap_or_default());
    let call = format!(r#""$crewbus_program" git-hook {hook} || [ $? -ne 3 ] || exit 1"#);
    if hook == "pre-commit" {
        return format!("{BEGIN}\nif {found}; then\n    {call}\nfi\n{END}\n");
    }
    let when = if hook == "pre-push" { "" } else { r#"[ "$1" = prepared ] && "# };
    // The rest of the script gets the same input.
    format!(
        r#"{BEGIN}
if {when}{found} && crewbus_refs=$(cat) && [ -n "$crewbus_refs" ]; then
    case $crewbus_refs in *refs/heads/*) printf '%s\n' "$crewbus_refs" | {call} ;; esac
    exec <<CREWBUS
$crewbus_refs
CREWBUS
fi
{END}
"#
    )
}

pub fn has_block(script: &str) -> bool {
    script.contains(BEGIN)
}

/// `None` unless it is a shell script. We go first, since it may end with `exit` or `exec`.
pub fn with_block(script: &str, hook: &str, fallback: Option<&str>) -> Option<String> {
    let (first, rest) = script.split_once('\n')?;
    let is_shell = first.strip_prefix("#!")?.split(' ').any(|word| ["sh", "bash", "dash"].contains(&file_name(word)));
    is_shell.then(|| format!("{first}\n{}{rest}", block(hook, fallback)))
}

pub fn new(hook: &str, fallback: Option<&str>, is_chained: bool) -> String {
    let chain = format!("own=\"$(dirname \"$0\")/{ASIDE}/{hook}\"; [ ! -x \"$own\" ] || exec \"$own\" \"$@\"\n");
    format!("#!/bin/sh\n{}{}", block(hook, fallback), if is_chained { &chain } else { "" })
}

/// `None` if nothing of the user's is left.
pub fn without_block(script: &str) -> Option<String> {
    let cut = || Some(format!("{}{}", script.split_once(BEGIN)?.0, script.split_once(END)?.1.strip_prefix('\n')?));
    let rest = cut().unwrap_or_else(|| script.to_owned());
    (rest != "#!/bin/sh\n" && !(rest.contains(ASIDE) && rest.lines().count() == 2)).then_some(rest)
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn undo_gives_back_any_script(body in "(.{1,30}\n){1,5}", hook in prop::sample::select(&HOOKS[..]), path in ".{0,20}") {
            let script = format!("#!/usr/bin/env bash\n{body}");
            let guarded = with_block(&script, hook, Some(&path)).unwrap();
            prop_assert!(has_block(&guarded));
            prop_assert_eq!(without_block(&guarded), Some(script));
        }
    }
}
