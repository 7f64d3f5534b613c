//! Checks that refuse what an agent may not do.

use crewbus_protocol::{
    Code, Name, Refusal, Role, RunId, ServiceName,
    definition::Permission,
    liveness::Liveness,
    service_message::Caller,
    verb::{ENROL_VERB, ReplyMode, VerbSpec},
};

use super::Crew;

/// The verbs that change something and that a quarantined or retired agent may still send. Renewals need no rule here:
/// they fail anyway, since the agent's leases and claims are revoked.
const VERBS_ALLOWED_IN_QUARANTINE: [&str; 7] = ["release", "leave", "fail", "ack", "observe", "finish", "end"];

/// These services pass on a request on the strength of their own caller's token.
const TOKEN_RELAYING_SERVICES: [ServiceName; 2] = [ServiceName::Invoker, ServiceName::Runner];

impl Crew {
    /// Refuses an unknown name, and suggests the closest known one.
    pub fn require_known(&self, name: &Name) -> Result<(), Refusal> {
        if self.is_known(name) {
            return Ok(());
        }
        let chief = Name::chief();
        let wanted = name.case_folded();
        let known_names = self.agent_names().chain([&chief]);
        let closest =
            known_names.min_by_key(|known| strsim::osa_distance(&known.case_folded(), &wanted)).unwrap_or(&chief);
        let message = format!(
            "there is no agent {name}; the closest is {closest}, and the Chief registers a new name with `crewbus \
             agent add {name}`"
        );
        Err(Code::UnknownAgent.because(message).with_detail("closest", closest))
    }

    /// Refuses what the agent's definition or its autonomy does not allow. In the message, `action` follows the words
    /// "may not".
    pub fn require_permission(&self, name: &Name, permission: Permission, action: &str) -> Result<(), Refusal> {
        if self.has_role(name, Role::Chief) {
            return Ok(());
        }
        let forbid = |why: String| {
            let message = format!("{name} may not {action}, since {why}; ask with `crewbus escalate`");
            Err(Code::Forbidden.because(message).with_detail("permission", permission))
        };
        if !self.rights(name).permissions.has(permission) {
            return forbid(format!("its definition lacks {permission}"));
        }

        let autonomy = self.autonomy(name);
        if autonomy.allows(permission) {
            return Ok(());
        }
        let liveness = self.liveness(name);
        liveness.require_working(name)?;
        forbid(format!("it is {liveness} and its autonomy is {autonomy}"))
    }

    /// Refuses a caller that may not send this verb at all. It runs before the service's own rules.
    pub(crate) fn authorize(&self, caller: &Caller, spec: &VerbSpec) -> Result<(), Refusal> {
        self.require_valid_token(caller)?;
        if caller.credential() != &caller.name {
            self.require_may_act_for(caller.credential(), &caller.name)?;
        }

        if caller.name.is_enroller() {
            if spec.verb == ENROL_VERB {
                return Ok(());
            }
            return Err(Code::Forbidden.because("this credential can only enrol plain agents; use an agent's token"));
        }

        let changes_something = spec.reply_mode == ReplyMode::Deduplicated;
        if changes_something && !VERBS_ALLOWED_IN_QUARANTINE.contains(&spec.verb) {
            self.require_not_retired_or_quarantined(caller)?;
        }
        self.require_role_for(caller, spec)
    }

    fn require_valid_token(&self, caller: &Caller) -> Result<(), Refusal> {
        let service = caller.credential().as_str().strip_prefix("bus-");
        let is_relayed = TOKEN_RELAYING_SERVICES.iter().any(|relay| service == Some(relay.as_str()));
        let token_holder = if is_relayed { &caller.name } else { caller.credential() };

        if self.agents.get(token_holder).is_some_and(|agent| agent.tokens_revoked) {
            let message = format!("the tokens of {token_holder} were revoked; ask the Chief for a new one");
            return Err(Code::Unauthenticated.because(message));
        }
        Ok(())
    }

    /// The Chief may act for any agent, and an adapter for any that lacks the `chief` role. Nobody acts for a service.
    fn require_may_act_for(&self, credential: &Name, name: &Name) -> Result<(), Refusal> {
        let is_allowed_as_adapter = self.has_role(credential, Role::Adapter) && !self.has_role(name, Role::Chief);
        let is_allowed = is_allowed_as_adapter || self.has_role(credential, Role::Chief);
        if name.is_service() || !is_allowed {
            let message = format!("{credential} may not act as {name}; speak under your own name");
            return Err(Code::Forbidden.because(message));
        }
        self.require_known(name)
    }

    /// Checks both the caller and the credential that acts for it. Retirement is reported before quarantine.
    fn require_not_retired_or_quarantined(&self, caller: &Caller) -> Result<(), Refusal> {
        let names = [&caller.name, caller.credential()];
        for name in names {
            if self.liveness(name) == Liveness::Retired {
                Liveness::Retired.require_working(name)?;
            }
        }
        for name in names {
            if self.is_quarantined(name) {
                let message =
                    format!("{name} is quarantined; stop work, until the Chief runs `crewbus agent release {name}`");
                return Err(Code::AgentQuarantined.because(message));
            }
        }
        Ok(())
    }

    fn require_role_for(&self, caller: &Caller, spec: &VerbSpec) -> Result<(), Refusal> {
        let name = &caller.name;
        let has_listed_role = spec.roles.iter().any(|role| self.has_role(name, *role));
        if has_listed_role || self.has_role(name, Role::Chief) {
            return Ok(());
        }
        if spec.roles.contains(&Role::Agent) && self.counts_as_plain_agent(caller) {
            return Ok(());
        }

        let VerbSpec { service, verb, .. } = spec;
        let message = if self.is_guest(name) {
            format!("{name} is a guest, and may only use /a2a and /ofp")
        } else if let Some(role) = spec.roles.first() {
            format!(
                "`{service} {verb}` takes a role that {name} lacks; the Chief grants it with `crewbus token issue \
                 {name} --role {role}`"
            )
        } else {
            format!("only the Chief may use `{service} {verb}`, and you are {name}; ask with `crewbus escalate`")
        };
        Err(Code::Forbidden.because(message))
    }

    /// Whether the caller may do what the role `agent` allows, though it does not have that role.
    fn counts_as_plain_agent(&self, caller: &Caller) -> bool {
        let name = &caller.name;
        let credential = caller.credential();
        // A name that was never given a token has no roles yet. Whoever acts for it acts as a plain agent.
        if credential != name && self.agents.get(name).is_some_and(|agent| agent.roles.is_empty()) {
            return true;
        }
        // So does a guest, but only through an adapter, which controls what is sent.
        credential.is_adapter() && self.is_guest(name)
    }

    /// Refuses a caller that may not take on new work. Otherwise it returns the run that a new grant belongs to.
    pub(crate) fn require_may_start(&self, caller: &Caller) -> Result<Option<RunId>, Refusal> {
        let name = &caller.name;
        self.liveness(name).require_working(name)?;
        if let Some(reason) = self.exceeded_budget(name) {
            let message = format!("{name} takes on nothing new, since {reason}; the Chief has been asked");
            return Err(Code::BudgetExceeded.because(message));
        }
        if self.is_paused(name) {
            let message = format!("{name} is paused and takes on nothing new; `crewbus agent resume {name}` ends that");
            return Err(Code::AgentPaused.because(message));
        }

        let live_run = self.live_run(name);
        if let Some(callers_run) = &caller.run
            && live_run != Some(callers_run)
        {
            let message = match live_run {
                Some(_) => {
                    format!("another process has started as {name}; stop this one, or give it a name of its own")
                }
                None => format!("this run of {name} has ended or gone silent; start it again"),
            };
            return Err(Code::StaleFence.because(message).with_detail("run", callers_run));
        }
        Ok(live_run.cloned())
    }

    /// Whether this refusal could be wrong because the copy of the crew that it came from is behind.
    pub(crate) fn could_be_outdated(refusal: &Refusal) -> bool {
        let is_about_an_agent = matches!(
            refusal.code,
            Code::Unauthenticated
                | Code::Forbidden
                | Code::UnknownAgent
                | Code::AgentPaused
                | Code::AgentQuarantined
                | Code::AgentDisabled
                | Code::BudgetExceeded
        );
        is_about_an_agent || refusal.details.contains_key("run")
    }
}
