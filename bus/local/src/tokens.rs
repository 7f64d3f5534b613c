//! Making tokens, and keeping those of this machine's agents.

use anyhow::Result;
use crewbus_nats::{Client, Endpoint};
use crewbus_protocol::{
    Code, Name, Refusal, Role,
    access::{Issue, List, Member},
    registry,
    token::Token,
};

use crate::home::Home;

pub struct Issued {
    pub token: Token,
    pub member: Member,
}

/// Issues a token, and registers the name if it is new. The token is made here, and the bus gets only its hash.
pub async fn issue(client: &Client, name: &Name, roles: Vec<Role>, agent_ids: Vec<String>) -> Result<Issued, Refusal> {
    if !name.is_chief() {
        client.call(&registry::Add { name: name.clone(), capabilities: Vec::new() }).await?;
    }
    let token = Token::generate(client.workspace().clone(), name.clone());
    let reply = client.call(&Issue { name: name.clone(), token_hash: token.hash(), roles, agent_ids }).await?;
    Ok(Issued { token, member: reply.member })
}

/// The token with which to act as the agent `name`.
///
/// That is `given` if it is the agent's own. Otherwise `given` must be the Chief's, and is used to issue a token for
/// the agent, which the home keeps for the next time. The agent gains `role`, and keeps the roles that it has.
pub async fn for_agent(endpoint: &Endpoint, given: &Token, name: &Name, role: Option<Role>) -> Result<Token> {
    if given.name == *name && !name.is_chief() {
        return Ok(given.clone());
    }
    let home = Home::find()?;
    let chief = Client::connect(endpoint, given).await?;
    let explain = |refusal: Refusal| match refusal.code {
        Code::Forbidden => Code::Forbidden.because(format!(
            "the token is {0}'s, and cannot start {name}; use the name {0}, or {name}'s token",
            given.name
        )),
        _ => refusal,
    };
    if name.is_reserved() {
        return Err(Refusal::invalid("name", format!("{name} is reserved; give the agent a name of its own")).into());
    }

    if let Some(saved) = home.token(&given.workspace, name)
        && let Some(member) = chief.authenticate(&saved).await.map_err(explain)?
        && role.is_none_or(|role| member.roles.contains(&role))
    {
        return Ok(saved);
    }

    let members = chief.list_all(|cursor| List { cursor }).await.map_err(explain)?;
    let current_roles = members.into_iter().filter(|member| member.name == *name).flat_map(|member| member.roles);
    let issued = issue(&chief, name, current_roles.chain(role).collect(), Vec::new()).await?;
    home.save_token(&issued.token)?;
    Ok(issued.token)
}
