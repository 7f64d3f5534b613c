//! The rules for assumptions: adding and reading them, and acting on evidence for or against them.

mod add;
mod confirm;
mod draft;
mod import;
mod query;
mod question;
mod refute;
