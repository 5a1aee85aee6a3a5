//! Gives up privilege: capabilities, then Landlock and seccomp.

use std::error::Error;
use std::path::PathBuf;

use caps::CapSet;
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    Scope,
};

use crate::problem::During;
use crate::{Problem, Spec, filter, sys};

/// The first Landlock ABI that covers every way to change a file's content.
pub const ABI_NEEDED: u8 = 3;
/// The first that keeps abstract sockets and signals inside the sandbox.
pub const ABI_SCOPES: u8 = 6;
/// The first that covers socket files, and the newest whose rights we use.
pub(crate) const ABI_SOCKETS: u8 = 9;

/// The kernel's Landlock ABI, or 0. `AGENTTEAMS_LANDLOCK_ABI` can lower it, to try what an older kernel would do.
pub fn landlock_abi() -> u8 {
    let held = std::env::var("AGENTTEAMS_LANDLOCK_ABI").ok().and_then(|abi| abi.parse().ok());
    sys::landlock_abi().min(held.unwrap_or(u8::MAX))
}

/// The ABI to enforce, if it is enough. A sandbox that shares the network or the terminal needs `scopes`.
pub fn required_abi(scopes: bool) -> Result<u8, Problem> {
    let (needed, found) = (if scopes { ABI_SCOPES } else { ABI_NEEDED }, landlock_abi());
    if found < needed { Err(Problem::Landlock { needed, found }) } else { Ok(found.min(ABI_SOCKETS)) }
}

/// The steps that still let this process mount. With an empty bounding set, not even root gains anything by `execve`.
pub(crate) fn prepare() -> Result<(), Problem> {
    rustix::thread::set_no_new_privs(true).during("forbid new privileges")?;
    caps::clear(None, CapSet::Bounding).during("clear the capability bounding set")
}

pub(crate) fn drop_capabilities() -> Result<(), Problem> {
    [CapSet::Ambient, CapSet::Inheritable, CapSet::Permitted]
        .into_iter()
        .try_for_each(|set| caps::clear(None, set))
        .during("drop capabilities")
}

pub(crate) fn restrict(spec: &Spec, abi: u8, writable: &[PathBuf]) -> Result<(), Problem> {
    landlock(abi, writable).during("apply Landlock")?;
    sys::install_filter(&filter::program(spec.limits.is_some())).during("apply the seccomp filter")
}

fn landlock(level: u8, writable: &[PathBuf]) -> Result<(), Box<dyn Error>> {
    let abi = ABI::from(i32::from(level));
    let all = AccessFs::from_all(abi);
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(all)?;
    if level >= ABI_SCOPES {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let mut rules = ruleset.create()?.add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::from_read(abi)))?;
    // No rule grants socket files. Those that the sandbox's own processes listen on need none.
    let granted = all & !AccessFs::ResolveUnix;
    for path in writable {
        let rights = if path.is_dir() { granted } else { granted & AccessFs::from_file(abi) };
        rules = rules.add_rule(PathBeneath::new(PathFd::new(path)?, rights))?;
    }
    rules.restrict_self()?;
    Ok(())
}
