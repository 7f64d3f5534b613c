//! Each service's own copy of who the agents are and what they may do.

use crewbus_protocol::{
    Capability, Code, Name, Refusal, Role, RunId, ServiceName,
    between::{Caller, Change, News, Offer},
    definition::{Permission, Rights},
    liveness::{Autonomy, Liveness, Thresholds},
    role::Terms,
    status::Governance,
    verb::{Answered, ENROL, Spec},
};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// The changes that a quarantined or retired agent may still make. Its renewals fail by themselves, since its rights are revoked.
const LEFT_IN_QUARANTINE: [&str; 7] = ["release", "leave", "fail", "ack", "observe", "finish", "end"];

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Crew {
    /// In the order in which they were learned, so that every replica iterates alike.
    agents: IndexMap<Name, Standing, foldhash::fast::RandomState>,
    thresholds: Thresholds,
    /// Which of the whole crew's budgets has stopped it.
    over_budget: Option<String>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Standing {
    paused: bool,
    revoked: bool,
    roles: Vec<Role>,
    agent_ids: Vec<String>,
    governance: Option<String>,
    /// The newest run, unless it has ended.
    run: Option<RunId>,
    silent: bool,
    has_reported: bool,
    capabilities: Vec<Capability>,
    terms: Option<Terms>,
    offer: Offer,
    rights: Option<Box<Rights>>,
    liveness: Liveness,
    over_budget: Option<String>,
}

impl Crew {
    pub(crate) fn learn(&mut self, News { name, change }: &News) {
        match change {
            Change::Thresholds(thresholds) => self.thresholds = *thresholds,
            Change::OverBudget(reason) if name.is_crew() => self.over_budget.clone_from(reason),
            _ => self.learn_of_agent(name, change),
        }
    }

    fn learn_of_agent(&mut self, name: &Name, change: &Change) {
        let agent = self.agents.entry(name.clone()).or_default();
        match change {
            Change::Added | Change::Quarantined(_) | Change::Thresholds(_) => {}
            Change::Defined(rights) => agent.rights = Some(rights.clone()),
            Change::Liveness(state) => agent.liveness = *state,
            Change::OverBudget(reason) => agent.over_budget.clone_from(reason),
            Change::Described { capabilities, terms } => {
                (agent.capabilities, agent.terms) = (capabilities.clone(), *terms)
            }
            Change::Offers(offer) => agent.offer = offer.clone(),
            Change::Paused | Change::Resumed => agent.paused = *change == Change::Paused,
            Change::Admitted { roles, agent_ids } => {
                (agent.revoked, agent.roles, agent.agent_ids) = (false, roles.clone(), agent_ids.clone());
            }
            Change::Revoked => agent.revoked = true,
            Change::Governance(state) => agent.governance = Some(state.clone()),
            Change::RunStarted(run) => (agent.run, agent.silent, agent.has_reported) = (Some(run.clone()), false, true),
            Change::RunEnded(run) => _ = agent.run.take_if(|current| current == run),
            Change::RunLost(_) => agent.silent = true,
            Change::RunFound(_) => agent.silent = false,
        }
    }

    /// Every agent but the Chief, guests and those that are retired.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        let present = self.agents.iter().filter(|(_, agent)| agent.liveness != Liveness::Retired);
        present.map(|(name, _)| name).filter(|name| !name.is_chief() && !name.is_enroller() && !self.is_guest(name))
    }

    pub fn knows(&self, name: &Name) -> bool {
        name.is_chief() || (self.agents.contains_key(name) && !name.is_enroller())
    }

    /// Refuses an unknown name, and names the closest known one.
    pub fn require(&self, name: &Name) -> Result<(), Refusal> {
        if self.knows(name) {
            return Ok(());
        }
        let (chief, wanted) = (Name::chief(), name.folded());
        let closest = self.names().chain([&chief]).min_by_key(|known| strsim::osa_distance(&known.folded(), &wanted));
        let closest = closest.unwrap_or(&chief);
        let message = format!(
            "there is no agent {name}; the closest is {closest}, and the Chief registers a new name with `crewbus \
             agent add {name}`"
        );
        Err(Code::UnknownAgent.because(message).with("closest", closest))
    }

    pub fn has_role(&self, name: &Name, role: Role) -> bool {
        let implied = match name.is_adapter() {
            true => role == Role::Adapter,
            false => role == Role::Chief && (name.is_chief() || name.is_service()),
        };
        implied || self.agents.get(name).is_some_and(|agent| agent.roles.contains(&role))
    }

    pub fn is_guest(&self, name: &Name) -> bool {
        self.agents.get(name).is_some_and(|agent| agent.roles == [Role::Guest])
    }

    /// Those that the registry knows of.
    pub fn capabilities(&self, name: &Name) -> &[Capability] {
        self.agents.get(name).map_or(&[], |agent| &agent.capabilities)
    }

    pub fn is_paused(&self, name: &Name) -> bool {
        self.agents.get(name).is_some_and(|agent| agent.paused)
    }

    pub fn is_quarantined(&self, name: &Name) -> bool {
        self.governance(name) == Governance::Quarantined.as_str()
    }

    /// Whether it may take on nothing new.
    pub fn is_held_back(&self, name: &Name) -> bool {
        self.is_paused(name)
            || self.is_quarantined(name)
            || !self.liveness(name).may_work()
            || self.over_budget(name).is_some()
    }

    pub fn liveness(&self, name: &Name) -> Liveness {
        self.agents.get(name).map_or(Liveness::Active, |agent| agent.liveness)
    }

    pub fn thresholds(&self) -> Thresholds {
        self.thresholds
    }

    /// Which budget stops it. None stops the Chief.
    pub fn over_budget(&self, name: &Name) -> Option<&String> {
        let own = self.agents.get(name).and_then(|agent| agent.over_budget.as_ref());
        own.or(self.over_budget.as_ref()).filter(|_| !self.has_role(name, Role::Chief))
    }

    /// Whether no agent can spend.
    pub fn is_over_budget(&self) -> bool {
        self.over_budget.is_some()
    }

    pub fn rights(&self, name: &Name) -> &Rights {
        self.agents.get(name).and_then(|agent| agent.rights.as_deref()).unwrap_or(Rights::USUAL)
    }

    pub fn autonomy(&self, name: &Name) -> Autonomy {
        self.rights(name).autonomy.while_in(self.liveness(name))
    }

    /// Refuses what the agent's definition, or its autonomy, does not allow. `deed` follows "may not".
    pub fn require_permission(&self, name: &Name, permission: Permission, deed: &str) -> Result<(), Refusal> {
        let why = match self.autonomy(name) {
            _ if self.has_role(name, Role::Chief) => return Ok(()),
            _ if !self.rights(name).permissions.has(permission) => format!("its definition lacks {permission}"),
            autonomy if autonomy.allows(permission) => return Ok(()),
            autonomy => {
                self.liveness(name).require_working(name)?;
                format!("it is {} and its autonomy is {autonomy}", self.liveness(name))
            }
        };
        let message = format!("{name} may not {deed}, since {why}; ask with `crewbus escalate`");
        Err(Code::Forbidden.because(message).with("permission", permission))
    }

    /// Whether it has a run that is heard from.
    pub fn is_running(&self, name: &Name) -> bool {
        self.agents.get(name).is_some_and(|agent| agent.run.is_some() && !agent.silent)
    }

    pub fn has_roles(&self, name: &Name) -> bool {
        self.agents.get(name).is_some_and(|agent| !agent.roles.is_empty())
    }

    /// Whether the registry, or the agent's own latest run, gives it all of these.
    pub fn is_capable(&self, name: &Name, needs: &[Capability]) -> bool {
        let has = |agent: &Standing, need| agent.capabilities.contains(need) || agent.offer.capabilities.contains(need);
        needs.iter().all(|need| self.agents.get(name).is_some_and(|agent| has(agent, need)))
    }

    pub fn offer(&self, name: &Name) -> Option<&Offer> {
        self.agents.get(name).map(|agent| &agent.offer)
    }

    /// The limits of its role.
    pub fn terms(&self, name: &Name) -> Option<Terms> {
        self.agents.get(name)?.terms
    }

    pub fn is_isolated(&self, name: &Name) -> bool {
        self.terms(name).is_some_and(|terms| terms.isolated)
    }

    /// The agent's newest run, unless that has ended.
    pub fn run(&self, name: &Name) -> Option<&RunId> {
        self.agents.get(name)?.run.as_ref()
    }

    /// Whether it has ever had a run.
    pub fn has_reported(&self, name: &Name) -> bool {
        self.agents.get(name).is_some_and(|agent| agent.has_reported)
    }

    pub fn governance(&self, name: &Name) -> &str {
        self.agents.get(name).and_then(|agent| agent.governance.as_deref()).unwrap_or("normal")
    }

    /// The globs of further ASP ids for which `name` reports as itself.
    pub fn agent_ids(&self, name: &Name) -> &[String] {
        self.agents.get(name).map_or(&[], |agent| &agent.agent_ids)
    }

    /// Whether `caller` may send this verb at all.
    pub(crate) fn admit(&self, caller: &Caller, spec: &Spec) -> Result<(), Refusal> {
        let name = &caller.name;
        let credential = caller.credential();
        // These two speak on the strength of their callers' tokens.
        let service = credential.as_str().strip_prefix("bus-");
        let holder = if [ServiceName::Invoker, ServiceName::Runner].iter().any(|own| service == Some(own.as_str())) {
            name
        } else {
            credential
        };
        if self.agents.get(holder).is_some_and(|agent| agent.revoked) {
            let message = format!("the tokens of {holder} were revoked; ask the Chief for a new one");
            return Err(Code::Unauthenticated.because(message));
        }
        if credential != name {
            self.admit_proxy(credential, name)?;
        }
        if name.is_enroller() {
            let refusal =
                || Code::Forbidden.because("this credential can only enrol plain agents; use an agent's token");
            return if spec.verb == ENROL { Ok(()) } else { Err(refusal()) };
        }
        for name in [name, credential].into_iter().filter(|name| self.liveness(name) == Liveness::Retired) {
            if spec.answered == Answered::Once && !LEFT_IN_QUARANTINE.contains(&spec.verb) {
                Liveness::Retired.require_working(name)?;
            }
        }
        let is_barred = spec.answered == Answered::Once && !LEFT_IN_QUARANTINE.contains(&spec.verb);
        if let Some(name) = [name, credential].into_iter().find(|name| is_barred && self.is_quarantined(name)) {
            let message =
                format!("{name} is quarantined; stop work, until the Chief runs `crewbus agent release {name}`");
            return Err(Code::AgentQuarantined.because(message));
        }
        // A name that was never given a token has no roles yet. Whoever acts for it acts as a plain agent.
        let plain = credential != name && self.agents.get(name).is_some_and(|agent| agent.roles.is_empty());
        // So does a guest, but only through an adapter, which decides what is sent.
        let plain = plain || credential.is_adapter() && self.is_guest(name);
        let mut roles = spec.roles.iter().chain([&Role::Chief]);
        if roles.any(|role| self.has_role(name, *role) || (plain && *role == Role::Agent)) {
            return Ok(());
        }
        let (service, verb) = (spec.service, spec.verb);
        Err(Code::Forbidden.because(match spec.roles.first() {
            _ if self.is_guest(name) => format!("{name} is a guest, and may only use /a2a and /ofp"),
            None => {
                format!("only the Chief may use `{service} {verb}`, and you are {name}; ask with `crewbus escalate`")
            }
            Some(role) => format!(
                "`{service} {verb}` takes a role that {name} lacks; the Chief grants it with `crewbus token issue \
                 {name} --role {role}`"
            ),
        }))
    }

    fn admit_proxy(&self, credential: &Name, name: &Name) -> Result<(), Refusal> {
        let adapts = self.has_role(credential, Role::Adapter) && !self.has_role(name, Role::Chief);
        if name.is_service() || !(adapts || self.has_role(credential, Role::Chief)) {
            return Err(
                Code::Forbidden.because(format!("{credential} may not act as {name}; speak under your own name"))
            );
        }
        self.require(name)
    }

    pub(crate) fn may_start(&self, caller: &Caller) -> Result<Option<RunId>, Refusal> {
        let name = &caller.name;
        self.liveness(name).require_working(name)?;
        if let Some(reason) = self.over_budget(name) {
            let message = format!("{name} takes on nothing new, since {reason}; the Chief has been asked");
            return Err(Code::BudgetExceeded.because(message));
        }
        if self.is_paused(name) {
            let message = format!("{name} is paused and takes on nothing new; `crewbus agent resume {name}` ends that");
            return Err(Code::AgentPaused.because(message));
        }
        let live = self.agents.get(name).filter(|agent| !agent.silent).and_then(|agent| agent.run.as_ref());
        match &caller.run {
            Some(run) if live != Some(run) => {
                let message = match live {
                    Some(_) => {
                        format!("another process has started as {name}; stop this one, or give it a name of its own")
                    }
                    None => format!("this run of {name} has ended or gone silent; start it again"),
                };
                Err(Code::StaleFence.because(message).with("run", run))
            }
            _ => Ok(live.cloned()),
        }
    }

    /// Whether a copy that is behind could have given this refusal wrongly.
    pub(crate) fn could_be_outdated(refusal: &Refusal) -> bool {
        matches!(
            refusal.code,
            Code::Unauthenticated
                | Code::Forbidden
                | Code::UnknownAgent
                | Code::AgentPaused
                | Code::AgentQuarantined
                | Code::AgentDisabled
                | Code::BudgetExceeded
        ) || refusal.details.contains_key("run")
    }
}
