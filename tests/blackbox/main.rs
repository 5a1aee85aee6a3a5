//! Tests of the real binaries from outside. They share no code with the product.

mod audit;
mod caches;
mod commands;
mod confinement;
mod doctor;
mod draft;
mod gates;
mod hook;
mod import;
mod launch;
mod narrow;
mod needs;
mod reads;
mod support;
mod wiring;
