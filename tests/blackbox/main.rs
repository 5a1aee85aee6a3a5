//! Tests of the real binaries from outside. They share no code with the product.

mod audit;
mod hook;
mod import;
mod narrow;
mod reads;
mod support;
