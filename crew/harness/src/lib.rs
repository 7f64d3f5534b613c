//! What crewbus knows of each coding agent.
