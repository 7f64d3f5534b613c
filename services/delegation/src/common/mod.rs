//! What the rules of many verbs need.

pub(crate) mod author;
pub(crate) mod delegator;
pub(crate) mod hold;
pub(crate) mod notes;
pub(crate) mod permissions;
pub(crate) mod replies;
pub(crate) mod text;
