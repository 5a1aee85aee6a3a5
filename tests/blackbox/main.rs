//! Tests of the real binaries from outside. They share no code with the product.

mod audit;
mod caches;
mod commands;
mod confinement;
mod doctor;
mod draft;
mod formats;
mod gates;
mod grants;
mod hook;
mod import;
mod launch;
mod limits;
mod load;
mod log;
mod narrow;
mod needs;
mod reads;
mod reference;
mod review;
mod support;
mod undo;
mod uninstall;
mod units;
mod upgrade;
mod wiring;
