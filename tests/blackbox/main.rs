//! Tests of the real binaries from outside. They share no code with the product.

mod hook;
mod support;
