//! One feature from first draft to undo, on the brief that `init` drafts.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::support::*;

const FORMATTER: &str = "const fs = require('fs');
for (const name of fs.readdirSync('src')) {
  const text = fs.readFileSync(`src/${name}`, 'utf8');
  if (text.includes('  =')) fs.writeFileSync(`src/${name}`, text.replaceAll('  =', ' ='));
}";
const TESTS: &str = "const test = require('node:test'), assert = require('node:assert');
test('sum', () => assert.equal(require('../src').sum, 21));
test('unrelated', () => assert.fail());";
const INDEX: &str = "// Parts\nrequire('./old');\n\n\n\n\n// Exports\n";

struct Agent {
    mcp: Mcp,
    nonce: String,
}

impl Agent {
    fn dispatch(world: &World, name: &str, more: &[&str]) -> Self {
        Self { mcp: world.mcp(name), nonce: world.ctl(&[&["dispatch", name], more].concat()).ok().trim().into() }
    }

    #[track_caller]
    fn call(&mut self, tool: &str, mut arguments: Value) -> Value {
        arguments["dispatch"] = self.nonce.as_str().into();
        self.mcp.ok(tool, arguments)
    }

    /// Reads `path` for its hash, then changes it.
    #[track_caller]
    fn change(&mut self, tool: &str, path: &str, mut arguments: Value) {
        arguments["base_sha256"] = self.call("read_file_hashed", json!({"path": path}))["base_sha256"].take();
        arguments[if tool == "move_file" { "from" } else { "path" }] = path.into();
        arguments["rationale"] = "for the feature".into();
        self.call(tool, arguments);
    }

    #[track_caller]
    fn edit(&mut self, path: &str, old: &str, new: &str) {
        self.change("edit_file", path, json!({"edits": [{"old": old, "new": new}]}));
    }

    #[track_caller]
    fn run(&mut self, line: &str) -> i64 {
        self.call("run_command", json!({"argv": line.split(' ').collect::<Vec<_>>(), "purpose": "check"}))["exit"]
            .as_i64()
            .unwrap()
    }
}

#[test]
fn a_twelve_file_feature_is_written_reviewed_reworked_merged_and_undone() {
    let mut world = World::new();
    if world.run(&["sh", "-c", "npm --version"]).code != 0 {
        return skip("npm is not installed");
    }
    for (name, tools) in [("coder", "Read, Edit, Write, Bash"), ("reviewer", "Read, Grep")] {
        world.write(
            format!(".claude/agents/{name}.md"),
            format!("---\nname: {name}\ndescription: d\ntools: {tools}\n---\nWork.\n"),
        );
    }
    world.write(
        "package.json",
        json!({"name": "app", "scripts": {"test": "node --test", "format": "node scripts/format.js"}}).to_string(),
    );
    world.write(".npmrc", format!("registry={}\naudit=false\nupdate-notifier=false\n", npm_registry(&world)));
    for (path, content) in [
        (".gitignore", "node_modules\n"),
        ("scripts/format.js", FORMATTER),
        ("src/index.js", INDEX),
        ("src/old.js", "// kept\n"),
    ] {
        world.write(path, content);
    }
    world.git(&["init", "-q"]);
    world.ctl_with(&["init"], b"coder network\ny\n").ok();
    world.git(&["add", "-A"]);
    world.git(&["commit", "-qm", "start"]);
    world.start();

    let mut coder = Agent::dispatch(&world, "coder", &[]);
    for part in 1..=6 {
        // The last part is wrong, and none is formatted.
        coder.change(
            "write_file",
            &format!("src/part{part}.js"),
            json!({"content": format!("module.exports  = {};\n", part % 6)}),
        );
    }
    coder.change("move_file", "src/old.js", json!({"to": "src/base.js"}));
    let sum =
        "require('answer');\nexports.sum = [1, 2, 3, 4, 5, 6].reduce((sum, n) => sum + require(`./part${n}`), 0);";
    coder.edit("src/index.js", "require('./old');", &format!("require('./base');\n{sum}"));
    coder.change("write_file", "scripts/release.sh", json!({"content": "#!/bin/sh\n", "executable": true}));
    coder.change("write_file", "tests/sum.test.js", json!({"content": TESTS}));
    assert_eq!([coder.run("npm install answer"), coder.run("npm run format")], [0, 0]);
    assert_eq!(world.staged().iter().filter(|change| change["kind"] == "change-proposal").count(), 12);

    let mut reviewer = Agent::dispatch(&world, "reviewer", &["--view", &coder.nonce]);
    assert_has(reviewer.mcp.call("staged_diff", json!({"dispatch": reviewer.nonce})).unwrap(), "+module.exports = 0;");
    assert_eq!(reviewer.run("npm test -- tests/sum.test.js"), 1);
    world.ctl(&["staged", "reject", "--dispatch", &coder.nonce, "--reason", "part6 exports 0"]).ok();

    let mut again = Agent::dispatch(&world, "coder", &["--from", &coder.nonce]);
    again.edit("src/part6.js", "0", "6");
    again.edit("package.json", "node --test", "node --test --test-name-pattern=sum");
    assert_eq!([again.run("npm install"), again.run("npm test -- tests/sum.test.js")], [0, 0]);
    assert_eq!(world.git(&["status", "--porcelain"]), "");

    let mut second = Agent::dispatch(&world, "coder", &[]);
    second.edit("src/index.js", "// Exports", "exports.version = 2;");
    assert_has(world.ctl(&["staged", "list"]).ok(), "edit src/index.js  ! overlaps");
    world.approve_set(&second.nonce);
    let after_second = world.read("src/index.js");
    world.ctl(&["staged", "rebase", "--dispatch", &again.nonce]).ok();
    assert_has(world.approve_set(&again.nonce), "the operator should run `npm ci`");

    world.run(&["npm", "ci"]).ok();
    assert_eq!(world.run(&["node", "-p", "const it = require('./src'); `${it.sum} ${it.version}`"]).ok(), "42\n21 2\n");
    assert!(
        world.path("scripts/release.sh").metadata().unwrap().mode() & 0o100 != 0 && !world.path("src/old.js").exists()
    );

    world.ctl(&["undo", "--dispatch", &again.nonce]).ok();
    assert_eq!(
        (world.git(&["status", "--porcelain"]).as_str(), world.read("src/index.js")),
        (" M src/index.js\n", after_second)
    );
    world.ctl(&["verify"]).ok();
}
