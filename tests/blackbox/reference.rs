//! docs/cli.md against the program's own help.

use crate::support::World;

const PAGE: &str = include_str!("../../docs/cli.md");
const EVERYWHERE: [&str; 4] = ["--project", "--json", "--help", "--version"];

fn options(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c != '-' && !c.is_alphanumeric()).filter(|word| word.len() > 2 && word.starts_with("--"))
}

/// Gives the number of commands that were checked.
fn check(world: &World, command: &[&str]) -> usize {
    let help = world.ctl(&[command, &["-h"]].concat()).ok();
    let section = |title| help.lines().skip_while(move |line| *line != title).skip(1).take_while(|it| !it.is_empty());
    let inner = section("Commands:").filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let checked: usize = inner.map(|name| check(world, &[command, &[name]].concat())).sum();
    if checked > 0 {
        return checked;
    }
    let name = command.join(" ");
    let is_its_row = |row: &&str| ["`", " "].iter().any(|end| row.starts_with(&format!("| `{name}{end}")));
    let usages: Vec<_> = PAGE.lines().filter(is_its_row).filter_map(|row| row.split(" | ").next()).collect();
    assert!(!usages.is_empty(), "docs/cli.md has no row for `{name}`");
    let mut named: Vec<_> = usages.into_iter().flat_map(options).collect();
    let mut real: Vec<_> = section("Options:").filter_map(|line| options(line).next()).collect();
    for list in [&mut named, &mut real] {
        list.retain(|option| !EVERYWHERE.contains(option));
        list.sort();
        list.dedup();
    }
    assert_eq!(named, real, "the options of `{name}`, in docs/cli.md and in its help");
    1
}

#[test]
fn every_command_has_a_row_with_exactly_its_options() {
    assert!(check(&World::new(), &[]) > 20);
    assert!(EVERYWHERE.iter().all(|option| PAGE.contains(option)));
}
