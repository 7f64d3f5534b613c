//! Refuses to make the kinds of socket that Landlock alone cannot limit.

use std::collections::BTreeMap;

use anyhow::Result;
use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::{confine::LandlockSupport, policy::Policy};

/// On x86-64 each system call has a second number, with this bit set.
const X32_BIT: i64 = 0x4000_0000;
/// The part of a socket's type that is not flags.
const TYPE_MASK: u64 = 0xf;

fn when(argument: u8, comparison: SeccompCmpOp, value: i32) -> Result<SeccompRule> {
    let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value as u64)?;
    Ok(SeccompRule::new(vec![condition])?)
}

pub fn restrict_sockets(policy: &Policy, support: LandlockSupport) -> Result<()> {
    let mut refused: BTreeMap<i64, Vec<SeccompRule>> = BTreeMap::new();
    if !policy.has_network {
        refused.entry(libc::SYS_socket).or_default().push(when(0, SeccompCmpOp::Ne, libc::AF_UNIX)?);
    }
    if !support.limits_sockets() && !policy.allows_all_sockets() {
        refused.entry(libc::SYS_socket).or_default().push(when(0, SeccompCmpOp::Eq, libc::AF_UNIX)?);
        // A connected pair is harmless, but a datagram can be sent from one to any address.
        let datagrams = [libc::SOCK_DGRAM, libc::SOCK_RAW].map(|kind| when(1, SeccompCmpOp::MaskedEq(TYPE_MASK), kind));
        refused.insert(libc::SYS_socketpair, datagrams.into_iter().collect::<Result<_>>()?);
    }
    if refused.is_empty() {
        return Ok(());
    }
    // io_uring makes sockets without these calls.
    refused.insert(libc::SYS_io_uring_setup, Vec::new());
    if cfg!(target_arch = "x86_64") {
        refused.extend(refused.clone().into_iter().map(|(call, rules)| (call | X32_BIT, rules)));
    }
    let refusal = SeccompAction::Errno(libc::EACCES as u32);
    let filter = SeccompFilter::new(refused, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
