//! The id of a git commit.

use crate::shorten;

checked_string! {
    /// A git commit's full id.
    Commit,
    |text| {
        let is_full_id = matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !is_full_id {
            return Err(format!("{:?} is not a full commit id; get one with `git rev-parse`", shorten(text, 70)));
        }
        Ok(text.to_ascii_lowercase().into())
    }
}

impl Commit {
    /// The abbreviation to show in messages.
    pub fn short(&self) -> &str {
        &self.as_str()[..8]
    }
}
