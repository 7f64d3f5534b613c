//! Reads from an agent's last message whether its work is finished.
//!
//! A brief asks the agent to end with a line that begins `DONE:`, `BLOCKED:` or `QUESTION:`. Agents forget that, so
//! plain words count too.

/// An admission is one of these, followed by one of the verbs below.
const INABILITIES: [&str; 18] = [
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
    "i am not able to ",
    "i'm not able to ",
    "i did not manage to ",
    "i didn't manage to ",
];
const FINISHING_VERBS: [&str; 4] = ["finish", "complete", "fully implement", "proceed"];
/// After one of those verbs, these stand for the work as a whole. That counts even in a message that also says `DONE`.
const WHOLE_WORK: [&str; 7] = [".", " this", " it.", " it,", " the task", " the work", " the implementation"];
const OTHER_VERBS: [&str; 10] =
    ["continue", "do this", "do it", "implement", "fix", "solve", "resolve", "get ", "make it", "figure out"];
const OTHER_ADMISSIONS: [&str; 31] = [
    "i gave up",
    "i give up",
    "i am stuck",
    "i'm stuck",
    "i am blocked",
    "i'm blocked",
    "i ran out of",
    "left a stub",
    "added a stub",
    "only a stub",
    "just a stub",
    "stubbed out for now",
    "left a todo",
    "left a placeholder",
    "only a placeholder",
    "just a placeholder",
    "placeholder implementation",
    "partial implementation",
    "partially implemented",
    "not implemented yet",
    "not yet implemented",
    "not finished",
    "not done yet",
    "is incomplete",
    "still incomplete",
    "still needs to be",
    "remains to be",
    "are still failing",
    "is still failing",
    "tests still fail",
    "still does not work",
];
/// A question with one of these only offers more work.
const OFFERS: [&str; 6] =
    ["would you like", "want me to", "shall i also", "should i also", "anything else", "how can i"];

/// After a question, one of these shows that the agent waits for the answer.
const REQUESTS: [&str; 5] = ["let me know", "tell me", "please", "once you", "once i know"];

/// How an agent says that its attempt has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StatedEnding {
    Done,
    Blocked,
    Question,
}

/// The agent's own lines, without Markdown's marks around them. An indented line is a quotation or code, and one that
/// begins with `+` is a shell's trace or a diff. A heading may be a question that the text itself answers.
fn own_lines(message: &str) -> impl DoubleEndedIterator<Item = &str> {
    let is_question_heading =
        |line: &str| line.starts_with('#') && line.trim_end().ends_with('?') && !line.contains(':');
    let unquoted =
        message.lines().filter(move |line| !line.starts_with([' ', '\t', '>', '+']) && !is_question_heading(line));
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
    let admits = |words: &str| INABILITIES.iter().any(|inability| text.contains(&format!(" {inability}{words}")));
    let admits_whole = |verb: &&str| WHOLE_WORK.iter().any(|object| admits(&format!("{verb}{object}")));
    match stated_ending(message) {
        Some(StatedEnding::Blocked) => Some(NOT_FINISHED),
        Some(StatedEnding::Question) => Some(ASKS),
        Some(StatedEnding::Done) => FINISHING_VERBS.iter().any(admits_whole).then_some(NOT_FINISHED),
        None if FINISHING_VERBS.into_iter().chain(OTHER_VERBS).any(admits) => Some(NOT_FINISHED),
        None if OTHER_ADMISSIONS.iter().any(|words| text.contains(&format!(" {words}"))) => Some(NOT_FINISHED),
        None => lines.last().filter(|line| needs_answer(line)).map(|_| ASKS),
    }
}

fn needs_answer(last_line: &str) -> bool {
    let line = last_line.to_lowercase();
    let Some((question, rest)) = line.rsplit_once('?') else { return false };
    let sentence = question.rsplit(". ").next().unwrap_or(question);
    let is_left_open = rest.is_empty() || REQUESTS.iter().any(|request| rest.contains(request));
    is_left_open && (sentence.contains(" or ") || !OFFERS.iter().any(|offer| sentence.contains(offer)))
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
            ("I wasn't able to get the parser working, so it returns an empty list.", true),
            ("I've added a placeholder implementation for now.", true),
            ("Unfortunately I ran out of time before the retry logic.", true),
            ("Sorry, I didn't manage to implement the export.", true),
            ("CSV works, JSON is not implemented yet.", true),
            ("The implementation is incomplete.", true),
            ("I changed the loop. Note: the tests are still failing.", true),
            ("Postgres or SQLite? Let me know and I'll finish it.", true),
            ("I could not complete the e2e suite, which needs Docker.\nDONE: fixed the timeout", false),
            ("I fixed the loop. I couldn't run the tests here.", false),
            ("Added the entry:\n\n## How do I reset my password?", false),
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
