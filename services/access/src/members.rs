//! The verbs that only read: checking a token, and showing the names with their roles.

use std::ops::Bound;

use crewbus_protocol::{
    Code, Name, Refusal,
    access::{Authenticate, List, MemberReply, Members},
};
use crewbus_replica::{Context, Outcome, Reply, paginate};

use crate::state::Access;

/// A reply that shows the name as it is after this decision's events.
pub(crate) fn member_reply(name: &Name, cx: &Context<Access>) -> Reply<Access> {
    // The state knows only that a guest is isolated. So are the enroller, and an agent whose work role says so.
    let is_isolated = cx.crew.is_isolated(name) || name.is_enroller();
    let name = name.clone();
    Reply::from_state(move |access: &Access, _| {
        let mut member = access.member(&name);
        member.isolated |= is_isolated;
        Ok(MemberReply { member })
    })
}

impl Access {
    pub(crate) fn authenticate(&self, request: &Authenticate, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let holder = self.holders.get(&request.name);
        if !holder.is_some_and(|holder| holder.token_hashes.contains(&request.token_hash)) {
            return Err(Code::NotFound.because("that token was never issued, or has been revoked"));
        }
        member_reply(&request.name, cx).into()
    }

    /// A cursor is the last name on the previous page.
    pub(crate) fn list(&self, request: &List) -> Result<Outcome<Self>, Refusal> {
        let start = match &request.cursor {
            Some(cursor) => Bound::Excluded(cursor.parse::<Name>().map_err(|why| Refusal::invalid("cursor", why))?),
            None => Bound::Unbounded,
        };
        let holders = self.holders.range((start, Bound::Unbounded));
        let page = paginate(holders.map(|(name, _)| (name, self.member(name))));
        Reply::success(&Members { members: page.items, cursor: page.cursor }).into()
    }
}
