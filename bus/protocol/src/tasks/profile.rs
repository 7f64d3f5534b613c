//! What a worker has given its agent for one attempt.

use std::fmt;

use crate::prompts::VersionRef;

data! {
    /// What a worker has given its agent for one attempt, besides the task.
    #[derive(Default)]
    #[serde(default)]
    pub struct AttemptProfile {
        /// The model that was asked for. If absent, the agent's program has chosen one.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 200))]
        pub model: Option<String>,
        /// The attempt's verdict counts as a mark for each of these.
        #[schemars(length(max = 50))]
        pub prompt_versions: Vec<VersionRef>,
        /// The name of the role.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 80))]
        pub role: Option<String>,
        /// The revision of the agent's definition. It is absent for a generated one.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub definition_revision: Option<u32>,
    }
}

impl AttemptProfile {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for AttemptProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        parts.extend(self.model.as_ref().map(|model| format!("model {model}")));
        parts.extend(self.prompt_versions.iter().map(|version| format!("prompt {version}")));
        parts.extend(self.role.as_ref().map(|role| format!("role {role}")));
        parts.extend(self.definition_revision.map(|revision| format!("revision {revision} of its definition")));
        f.write_str(&parts.join(", "))
    }
}
