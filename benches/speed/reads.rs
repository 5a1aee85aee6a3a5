//! The `grep` tool, as a round trip through the MCP server, against ripgrep on the same tree.

use std::process::Command;

use serde_json::json;

use crate::measure::{finish, race, row};
use crate::support::World;

pub fn run() {
    if Command::new("rg").arg("--version").output().is_err() {
        return println!("  SKIPPED: ripgrep is not installed");
    }
    let source: String =
        (0..100).map(|line| format!("    let value_{line} = compute(input, {line}) + offset;\n")).collect();
    for (files, runs) in [(200, 200), (20_000, 20)] {
        let world = World::new();
        world.git(&["init", "-q"]);
        world.enrol(&World::usual_brief());
        world.write(".gitignore", "/target\n*.log\n");
        for file in 0..files {
            let rare = if file % (files / 10) == 0 { "fn rare_name() {}\n" } else { "" };
            world.write(format!("src/part_{}/module_{}/file_{file}.rs", file / 400, file / 20), source.clone() + rare);
        }
        let mut mcp = world.mcp("coder");
        for pattern in ["rare_name", r"fn \w+_name\("] {
            let mut ours = |_| assert!(mcp.ok("grep", json!({"pattern": pattern}))["matches"][9].is_string());
            let mut theirs = |_| finish(world.command("rg").args(["-n", pattern, "."]));
            let [ours, theirs] = race(runs, [&mut ours, &mut theirs]);
            row(&format!("grep {pattern} in {files} files"), ours.median(), "rg -n", theirs.median(), Some(1.5));
        }
    }
}
