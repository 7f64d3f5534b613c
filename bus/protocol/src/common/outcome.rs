//! How an attempt at a task has ended. Both tasks and their costs refer to this.

string_enum! {
    /// How an attempt ended.
    AttemptOutcome {
        Passed = "passed",
        // Its holder reported a failure.
        Failed = "failed",
        // Its submission failed verification.
        Rejected = "rejected",
        // Its claim ended without a word from its holder.
        Lost = "lost",
        Blocked = "blocked",
        // Its holder handed it back.
        Released = "released",
        Canceled = "canceled",
        // The judge sent it back because of other work that was merged meanwhile.
        Returned = "returned",
        SetupFailed = "setup_failed",
        // The Chief took the task over.
        TakenOver = "taken",
        // The harness needs a person's help, for example to log in.
        HarnessBlocked = "hindered",
    }
}

impl AttemptOutcome {
    /// Whether it counts towards the task's limit of attempts.
    pub fn uses_an_attempt(self) -> bool {
        !matches!(
            self,
            Self::Blocked
                | Self::Released
                | Self::Returned
                | Self::SetupFailed
                | Self::TakenOver
                | Self::HarnessBlocked
        )
    }
}
