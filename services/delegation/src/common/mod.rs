//! What the rules of many verbs need.

pub(crate) mod delegator;
pub(crate) mod hold;
pub(crate) mod permissions;
pub(crate) mod replies;
pub(crate) mod text;
