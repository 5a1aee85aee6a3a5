//! Times the release binaries from outside, each figure beside its baseline from the same run.
//! `cargo bench -- NAME` runs only the groups whose name contains NAME.

mod audit;
mod commands;
mod day;
mod hook;
mod ledger;
mod load;
mod measure;
mod operator;
mod reads;
#[allow(dead_code, unused_imports, reason = "the benchmark needs only part of what the tests share")]
#[path = "../../tests/blackbox/support/mod.rs"]
mod support;
mod writes;

/// Those that delete many files come last, because that slows the creation of files for minutes on some file systems.
const GROUPS: &[(&str, fn())] = &[
    ("staged", writes::staged),
    ("landed", writes::landed),
    ("concurrent", writes::concurrent),
    ("start", writes::start),
    ("hook", hook::run),
    ("audit", audit::run),
    ("operator", operator::run),
    ("ledger", ledger::run),
    ("day", day::run),
    ("reads", reads::run),
    ("commands", commands::run),
    ("load", load::run),
];

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (name, group) in GROUPS {
        if wanted.is_empty() || wanted.iter().any(|part| name.contains(part)) {
            println!("\n{name}");
            group();
        }
    }
}
