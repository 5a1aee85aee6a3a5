//! The keyless launcher that confines commands and gates, and the handle by which others start it.
//!
//! A sandbox is built in steps, so that all but the last can be taken before the program is known:
//! [`Sandbox::start`], [`Sandbox::seal`], [`Sandbox::run`].

mod channel;
mod filter;
mod handle;
mod launcher;
mod lock;
mod problem;
mod root;
mod spec;
mod sys;
mod wrapper;

pub use handle::{Sandbox, interact};
pub use launcher::main;
pub use lock::{ABI_NEEDED, ABI_SCOPES, landlock_abi, required_abi};
pub use problem::Problem;
pub use spec::{Limits, Mount, Mounts, Program, Spec, Upper};
