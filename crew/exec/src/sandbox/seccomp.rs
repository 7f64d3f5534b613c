//! Uses a seccomp filter to stop a process from creating the kinds of socket that Landlock alone cannot limit.

use std::collections::BTreeMap;

use anyhow::Result;
use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::{landlock_support::LandlockSupport, policy::Policy};

/// On x86-64 each system call has a second number, with this bit set.
const X32_SYSCALL_BIT: i64 = 0x4000_0000;
/// The positions of two arguments of `socket` and `socketpair`.
const DOMAIN_ARGUMENT: u8 = 0;
const TYPE_ARGUMENT: u8 = 1;
/// The bits of the type argument that are not flags.
const SOCKET_TYPE_MASK: u64 = 0xf;

/// The system calls to refuse, by number. A call is refused if any of its rules matches, or always if it has none.
type RefusedCalls = BTreeMap<i64, Vec<SeccompRule>>;

pub fn restrict_sockets(policy: &Policy, support: LandlockSupport) -> Result<()> {
    let mut refused = refused_socket_calls(policy, support)?;
    if refused.is_empty() {
        return Ok(());
    }

    // io_uring can create sockets without those calls.
    refused.insert(libc::SYS_io_uring_setup, Vec::new());
    if cfg!(target_arch = "x86_64") {
        for (number, rules) in refused.clone() {
            refused.insert(number | X32_SYSCALL_BIT, rules);
        }
    }

    let refusal = SeccompAction::Errno(libc::EACCES as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(refused, SeccompAction::Allow, refusal, architecture)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    Ok(())
}

fn refused_socket_calls(policy: &Policy, support: LandlockSupport) -> Result<RefusedCalls> {
    let mut refused = RefusedCalls::new();
    if !policy.has_network {
        let network_socket = argument_rule(DOMAIN_ARGUMENT, SeccompCmpOp::Ne, libc::AF_UNIX)?;
        refused.entry(libc::SYS_socket).or_default().push(network_socket);
    }

    if !support.limits_sockets() && !policy.allows_all_sockets() {
        let unix_socket = argument_rule(DOMAIN_ARGUMENT, SeccompCmpOp::Eq, libc::AF_UNIX)?;
        refused.entry(libc::SYS_socket).or_default().push(unix_socket);

        // A connected pair of stream sockets is harmless, but a datagram can be sent from a pair to any address.
        for socket_type in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            let datagram_pair = argument_rule(TYPE_ARGUMENT, SeccompCmpOp::MaskedEq(SOCKET_TYPE_MASK), socket_type)?;
            refused.entry(libc::SYS_socketpair).or_default().push(datagram_pair);
        }
    }
    Ok(refused)
}

/// A rule that matches a system call by comparing one of its arguments with `value`.
fn argument_rule(argument: u8, comparison: SeccompCmpOp, value: i32) -> Result<SeccompRule> {
    let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value as u64)?;
    Ok(SeccompRule::new(vec![condition])?)
}
