//! What the runner and its clients share: requests, sealing, the ledger format and well-known paths.

pub mod enrolment;
pub mod owned;
pub mod places;
pub mod program;

pub use enrolment::Enrolment;
pub use places::{Places, ProjectId};

/// Fresh random bytes for an id or a key.
pub fn random<const N: usize>() -> policy::Hex<N> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("every supported kernel has getrandom");
    policy::Hex(bytes)
}
