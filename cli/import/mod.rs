//! Readers of the files that people give to commands, in our own formats and in those of other tools.
//!
//! A reader turns a file into the protocol's types. It parses no arguments, does not call the bus, and prints nothing:
//! it returns its warnings with its result.

// One reader for each kind of file.
pub mod assumptions;
pub mod beads;
pub mod definitions;
pub mod plan;
pub mod prompts;
pub mod skill;
pub mod suites;
pub mod tools;

// What the readers share.
mod document;
pub mod files;
mod front_matter;
mod yaml;
