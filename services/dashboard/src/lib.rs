//! The dashboard: its page, and the routes that only the page uses.

pub mod files;
