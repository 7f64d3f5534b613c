//! Workers, the judge and the supervisor.
