//! What the runner and its clients share: requests, sealing, the ledger format and well-known paths.

pub mod artifact;
mod blank;
pub mod bus;
pub mod client;
pub mod diff;
pub mod enrolment;
mod envelope;
pub mod git;
pub mod grants;
mod key;
pub mod ledger;
pub mod owned;
pub mod pins;
pub mod places;
pub mod program;
pub mod request;
pub mod seal;
pub mod staged;
pub mod status;

pub use blank::Blank;
pub use enrolment::Enrolment;
pub use envelope::{Answer, Envelope};
pub use key::{LedgerKey, Nonce};
pub use places::{Places, ProjectId};
use policy::Hex;
pub use request::Request;

pub type RequestId = Hex<16>;
/// Names one staged version of one path.
pub type Sid = Hex<16>;
/// The public name of a dispatch. Unlike its nonce it carries no authority.
pub type DispatchId = Hex<6>;

/// Fresh random bytes for an id or a key.
pub fn random<const N: usize>() -> Hex<N> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("every supported kernel has getrandom");
    Hex(bytes)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
