//! Attaches crewbus to the sessions that a person starts: hooks, guards and their daemon.
