//! The capabilities that workers and judges register with. Other processes recognise them by these.

/// The capability of a worker.
pub const WORK_CAPABILITY: &str = "work";
/// The further capability of a worker whose agent is a model with no files, and so never commits.
pub const ANSWER_CAPABILITY: &str = "answer-only";
/// The capability of a judge. It is also a judge's default name.
pub const JUDGE_CAPABILITY: &str = "judge";
/// The capability of `crewbus run`.
pub const RUN_CAPABILITY: &str = "run";
/// The capability of the agent that an eval replay is charged to. None of its usage belongs to a task.
pub const REPLAY_CAPABILITY: &str = "eval-replay";
