//! Everything that the runner keeps or changes on disk.

pub mod landing;
mod ledger;
mod stamp;
mod store;
mod tree;

pub use ledger::{Ledger, Witness, Written};
pub use stamp::Stamp;
pub use store::{Body, Shelf, Store};
pub use tree::{Found, Tree};
