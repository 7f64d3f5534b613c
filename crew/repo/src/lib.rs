//! All that crewbus does with git.
