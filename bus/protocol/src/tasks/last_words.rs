//! Reads from an agent's last message whether its work is finished.
//!
//! A brief asks the agent to end with a line that begins `DONE:`, `BLOCKED:` or `QUESTION:`. Agents forget that, so
//! plain words count too.

/// An admission is one of these, followed by one of the verbs below.
const INABILITIES: [&str; 14] = [
    "i could not ",
    "i couldn't ",
    "i cannot ",
    "i can't ",
    "i did not ",
    "i didn't ",
    "i have not ",
    "i haven't ",
    "i failed to ",
    "i was unable to ",
    "i am unable to ",
    "i'm unable to ",
    "i was not able to ",
    "i wasn't able to ",
];
/// These verbs are about the work as a whole, so they count even in a message that also says `DONE`.
const FINISHING_VERBS: [&str; 4] = ["finish", "complete", "fully implement", "proceed"];
const OTHER_VERBS: [&str; 8] =
    ["continue", "do this", "implement this", "implement it", "fix this", "fix it", "solve", "get it to work"];
const OTHER_ADMISSIONS: [&str; 6] =
    ["i gave up", "i give up", "i am stuck", "i'm stuck", "i am blocked", "i'm blocked"];
/// A question with one of these only offers more work.
const OFFERS: [&str; 6] =
    ["would you like", "want me to", "shall i also", "should i also", "anything else", "how can i"];

/// How an agent says that its attempt has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StatedEnding {
    Done,
    Blocked,
    Question,
}

/// The agent's own lines, without Markdown's marks around them. An indented line is a quotation or code, and one that
/// begins with `+` is a shell's trace or a diff.
fn own_lines(message: &str) -> impl DoubleEndedIterator<Item = &str> {
    let unquoted = message.lines().filter(|line| !line.starts_with([' ', '\t', '>', '+']));
    unquoted.map(|line| line.trim_matches(|c: char| c.is_whitespace() || "*_#`\u{feff}".contains(c)))
}

/// What the last line that begins with one of the three words says.
pub fn stated_ending(message: &str) -> Option<StatedEnding> {
    own_lines(message).rev().find_map(|line| match line.split(':').next()?.trim_end_matches(['*', '_', '`', '.']) {
        "DONE" => Some(StatedEnding::Done),
        "BLOCKED" => Some(StatedEnding::Blocked),
        "QUESTION" => Some(StatedEnding::Question),
        _ => None,
    })
}

/// Why the work does not seem to be finished, in words that can follow "because".
pub fn reason_to_doubt(message: &str) -> Option<&'static str> {
    const NOT_FINISHED: &str = "its author says that it is not finished";
    const ASKS: &str = "its author ends with a question";

    let lines: Vec<_> = own_lines(message).filter(|line| !line.is_empty()).collect();
    let text = format!(" {}", lines.join(" ").to_lowercase().replace('’', "'"));
    let admits = |verbs: &[&str]| {
        INABILITIES.iter().any(|inability| verbs.iter().any(|verb| text.contains(&format!(" {inability}{verb}"))))
    };
    match stated_ending(message) {
        Some(StatedEnding::Blocked) => Some(NOT_FINISHED),
        Some(StatedEnding::Question) => Some(ASKS),
        _ if admits(&FINISHING_VERBS) => Some(NOT_FINISHED),
        Some(StatedEnding::Done) => None,
        None if admits(&OTHER_VERBS) => Some(NOT_FINISHED),
        None if OTHER_ADMISSIONS.iter().any(|words| text.contains(&format!(" {words}"))) => Some(NOT_FINISHED),
        None => lines.last().filter(|line| needs_answer(line)).map(|_| ASKS),
    }
}

fn needs_answer(last_line: &str) -> bool {
    let line = last_line.to_lowercase();
    let Some(question) = line.strip_suffix('?') else { return false };
    let sentence = question.rsplit(". ").next().unwrap_or(question);
    sentence.contains(" or ") || !OFFERS.iter().any(|offer| sentence.contains(offer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_marked_line_says_how_the_attempt_ended() {
        for (message, expected) in [
            ("I added it.\r\n\r\nDONE: the parser takes dates\r\n", Some(StatedEnding::Done)),
            ("DONE: the easy half\n**QUESTION:** which zone?", Some(StatedEnding::Question)),
            ("## BLOCKED\nThere is no database.", Some(StatedEnding::Blocked)),
            ("The brief said:\n    QUESTION: which zone?", None),
            ("Blocked: 0, passed: 7", None),
        ] {
            assert_eq!(stated_ending(message), expected, "{message}");
        }
    }

    #[test]
    fn plain_words_can_cast_doubt_on_the_work() {
        for (message, is_doubted) in [
            ("I could not finish this. The stub is in place.", true),
            ("Sorry, I wasn’t able to\ncomplete the parser.", true),
            ("I could not finish this.\nDONE", true),
            ("I added a stub. Which database should it use?", true),
            ("Would you like UTC or local time?", true),
            ("I added the parser. Would you like me to document it?", false),
            ("Why did it fail? The index was off by one.", false),
            ("I couldn't fix it by upgrading, so I patched it.\nDONE: it parses", false),
            ("warning: the API could not complete the request", false),
            ("", false),
        ] {
            assert_eq!(reason_to_doubt(message).is_some(), is_doubted, "{message}");
        }
    }
}
