//! Tells from a test's tokens whether it checks less than it did. Its old version passes then, and so shows nothing.

/// Besides the words that begin with `assert`.
const ASSERTING_WORDS: [&str; 10] =
    ["expect", "raises", "warns", "require", "Error", "Errorf", "Fatal", "Fatalf", "Fail", "FailNow"];
/// These stand before a bracket in a test that does nothing.
const DECLARING_WORDS: [&str; 10] =
    ["def", "fn", "func", "function", "async", "test", "it", "each", "parametrize", "toBe"];
const TRUTHS: [&str; 2] = ["True", "true"];

fn is_asserting_word(token: &str) -> bool {
    token.starts_with("assert") || ASSERTING_WORDS.contains(&token)
}

/// An assertion such as `assert True` does not count.
fn assertion_count(tokens: &[String]) -> usize {
    let is_real_assertion = |start: &usize| {
        let subject = tokens[start + 1..].iter().find(|token| *token != "!" && *token != "(");
        is_asserting_word(&tokens[*start]) && !subject.is_some_and(|subject| TRUTHS.contains(&subject.as_str()))
    };
    (0..tokens.len()).filter(is_real_assertion).count()
}

/// The part of the new version that is sure to run: all that comes before a `return` which the old one did not have.
fn reached_part<'a>(old: &[String], new: &'a [String]) -> &'a [String] {
    let is_return = |token: &String| token == "return";
    let end = new.iter().position(is_return).filter(|_| !old.iter().any(is_return));
    &new[..end.unwrap_or(new.len())]
}

pub(crate) fn has_fewer_assertions(old: &[String], new: &[String]) -> bool {
    assertion_count(reached_part(old, new)) < assertion_count(old)
}

/// Whether a test that asserted something now asserts nothing, and calls nothing that could.
pub(crate) fn is_emptied(old: &[String], new: &[String]) -> bool {
    let is_call = |pair: &[String]| {
        let name = pair[0].as_str();
        let is_name = name.starts_with(|c: char| c.is_alphabetic() || c == '_');
        is_name && (pair[1] == "(" || pair[1] == "!") && !DECLARING_WORDS.contains(&name) && !is_asserting_word(name)
    };
    assertion_count(old) > 0 && assertion_count(new) == 0 && !new.windows(2).any(is_call)
}
