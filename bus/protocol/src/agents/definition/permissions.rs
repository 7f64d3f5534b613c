//! The permissions that a definition can grant, and the autonomy that an agent needs to use each one.

use crate::liveness::Autonomy;

/// Declares the enum `Permission`, and the struct `Permissions` with a flag for each variant.
macro_rules! permissions {
    ($($(#[$doc:meta])* $variant:ident $field:ident $json_name:literal;)+) => {
        string_enum! {
            /// One thing that an agent may be allowed to do.
            Permission { $($variant = $json_name,)+ }
        }

        file_formats! {
            /// What an agent may do. A permission that is left out is off.
            #[derive(Copy, Default)]
            #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
            pub struct Permissions { $($(#[$doc])* pub $field: bool,)+ }
        }

        impl Permissions {
            pub fn has(self, permission: Permission) -> bool {
                match permission { $(Permission::$variant => self.$field,)+ }
            }
        }
    };
}

permissions! {
    /// Register agents that have no more rights than it has.
    CreateAgents can_create_agents "canCreateAgents";
    /// Add tasks for agents other than itself.
    AssignTasks can_assign_tasks "canAssignTasks";
    /// Publish skills, and change which skills are bound to it.
    EditSkills can_edit_skills "canEditSkills";
    /// Change its own definition, other than its rights and limits.
    EditAgentFiles can_edit_agent_files "canEditAgentFiles";
    /// Call tools that have a cost.
    Spend can_spend "canSpend";
    /// Lease files, and submit commits.
    CommitToRepo can_commit_to_repo "canCommitToRepo";
    /// Ask for checked work to be shipped.
    OpenPullRequests can_open_pull_requests "canOpenPullRequests";
    /// Call the API tools in its tool set.
    CallExternalTools can_call_external_tools "canCallExternalTools";
}

impl Permissions {
    /// What any agent with a token may do, unless its definition says otherwise.
    pub const fn standard() -> Self {
        Self {
            can_create_agents: false,
            can_assign_tasks: true,
            can_edit_skills: false,
            can_edit_agent_files: false,
            can_spend: false,
            can_commit_to_repo: true,
            can_open_pull_requests: true,
            can_call_external_tools: true,
        }
    }

    /// The permissions that are on.
    pub fn granted(self) -> impl Iterator<Item = Permission> {
        Permission::ALL.iter().copied().filter(move |permission| self.has(*permission))
    }
}

impl Autonomy {
    /// Whether an agent with this autonomy may use a permission that it has.
    pub fn allows(self, permission: Permission) -> bool {
        use Permission::*;

        let required = match permission {
            CreateAgents | AssignTasks | EditSkills | EditAgentFiles => Self::Full,
            Spend | OpenPullRequests => Self::Supervised,
            CommitToRepo | CallExternalTools => Self::Restricted,
        };
        self >= required
    }
}
