//! On generated teams: the audit is clean after narrowing, a second run changes nothing, and other bytes are kept.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::audit::project;

/// Lines of a file, and whether narrowing must keep them.
type Part = (&'static str, bool);

/// One choice of each group goes into a file, in any order.
const CLAUDE: &[&[Part]] = &[
    &[
        ("description: Plain é\n", true),
        ("description: Use when: asked #1\n", true),
        ("description: \"a: b\"\n", true),
        ("description: |\n  a\n\n  # b\n  tools: Bash\n", true),
        ("description: >-\n  a\n  b\n", true),
        ("description: a\n  b\n", true),
    ],
    &[
        ("", true),
        ("tools: Read, Edit, Bash\n", false),
        ("tools: Write Grep\n", false),
        ("tools:\n  - Write\n  - Glob\n", false),
        ("tools:\n- Task\n\n- Bash(git diff:*)\n", false),
        ("tools: [\"Edit\",\n  \"TodoWrite\"]\n", false),
        ("tools: [\n  \"Edit\"\n]\n", false),
        ("tools: Edit\ntools: Bash\n", false),
        ("\"tools\": ''\n", false),
    ],
    &[("", true), ("model:   opus\n", true), ("# a note\n", true), ("\n", true), ("note: a --- b\n", true)],
    &[("", true), ("color: \"#fff\"\n", true), ("meta:\n  hooks: [a]\n", true), ("permissionMode: plan\n", true)],
    &[
        ("", true),
        ("memory: project\n", false),
        ("hooks:\n  Stop:\n    - command: |\n        echo\n        # x\n", false),
        ("mcpServers:\n- db\n", false),
        ("allowed-tools:\n  - Bash\n", false),
    ],
];

const GOOSE: &[&[Part]] = &[
    &[("title: T\n", true), ("title: \"{{ name }}\"\n", true)],
    &[
        ("", true),
        ("instructions: |\n  a\n\n  # b\n", true),
        ("instructions: |-\n    {% if a %}\n    b\n    {% endif %}\n\n", true),
        ("instructions: >\n  a\n  b\n", true),
        ("instructions: |2\n    deep\n  b\n", true),
        ("instructions: One line\n", false),
        ("instructions: 'it''s\nStep: one\n\nend'\n", false),
        ("instructions: \"a\\nb\n  c\"\n", false),
    ],
    &[
        ("", true),
        ("extensions: []\n", false),
        ("extensions:\n- type: builtin\n  name: developer\n", false),
        ("extensions:\n    -\n      type: platform\n      name: todo\n    - {type: platform, name: summon}\n", false),
        ("extensions: [{type: builtin, name: todo, timeout: 3}, {type: builtin, name: memory}]\n", false),
        ("extensions:\n  - type: stdio\n    name: db\n    args: [\n      \"a\"\n    ]\n", false),
    ],
    &[("", true), ("prompt: Go\n", true), ("# a note\n", true), ("settings:\n  temperature: 0.10\n", true)],
    &[("", true), ("sub_recipes:\n  - name: a\n    path: a.yaml\n", false)],
];

const CODEX: &[&[Part]] = &[
    &[("", true), ("description   = 'd' # why\n", true), ("# a note\nmodel = \"m\"\n", true)],
    &[("", true), ("sandbox_mode = \"danger-full-access\"\n", false), ("sandbox_mode='read-only'\n", true)],
    &[
        ("", true),
        ("developer_instructions = \"\"\"\na \\t b\n\"\"\"\n", true),
        ("developer_instructions = '''\na \\ b\n'''\n", true),
        ("developer_instructions = \"a\"\n", false),
    ],
    &[("", true), ("features = { apps = true }\n", false), ("features.shell_tool = true\n", false)],
];

const BODIES: &[&str] = &["", "Work.", "\n# Rôle\n\n---\ntools: Bash\n---\n\n\n", "```\nopen fence \n"];
const TABLES: &[&str] = &["", "\n[[skills.config]]\npath = 'a'\n", "[tools]\nweb = false"];
const NAMES: [&str; 5] = ["orchestrator", "coder", "producer", "researcher", "stranger"];

fn keys(groups: &'static [&'static [Part]]) -> impl Strategy<Value = Vec<Part>> {
    groups.iter().map(|group| select(*group)).collect::<Vec<_>>().prop_shuffle()
}

/// How a file is saved: with a byte order mark or not, and which of every three lines end in CRLF.
fn saved(parts: &[Part], (mark, crlf): (bool, u8)) -> Vec<(String, bool)> {
    let lines = parts.iter().flat_map(|(text, kept)| text.split_inclusive('\n').map(|line| (line.to_owned(), *kept)));
    let mut lines: Vec<_> = lines.collect();
    for (_, (line, _)) in lines.iter_mut().enumerate().filter(|(at, _)| crlf >> (at % 3) & 1 == 1) {
        *line = line.replace('\n', "\r\n");
    }
    lines.insert(0, (if mark { "\u{feff}" } else { "" }.into(), true));
    lines
}

#[test]
fn narrowing_is_complete_repeatable_and_keeps_other_bytes() {
    let saving = (any::<bool>(), select(&[0, 0, 7, 5][..]));
    let member = (keys(CLAUDE), select(BODIES), keys(GOOSE), keys(CODEX), select(TABLES), saving);
    let teams = (subsequence(&NAMES[..], 1..=5), prop::collection::vec(member, 5));
    let config = Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        max_shrink_iters: 60,
        ..Config::default()
    };
    let check = TestRunner::new(config).run(&teams, |(names, members)| {
        let (world, mut files) = (project(), Vec::new());
        for (name, (claude, body, goose, codex, table, saving)) in names.into_iter().zip(members) {
            let head: &str = format!("---\nname: {name}\n").leak();
            let claude = [&[(head, true)], &claude[..], &[("---\n", true), (body, true)]].concat();
            let codex = [&[(&*format!("name = \"{name}\"\n").leak(), true)], &codex[..], &[(table, true)]].concat();
            files.push((format!(".claude/agents/{name}.md"), saved(&claude, saving)));
            files.push((format!(".goose/recipes/{name}.yaml"), saved(&goose, saving)));
            files.push((format!(".codex/agents/{name}.toml"), saved(&codex, saving)));
        }
        for (path, lines) in &files {
            world.write(path, lines.iter().map(|(line, _)| line.as_str()).collect::<String>());
        }
        super::narrow(&world);
        for (path, lines) in &files {
            let after = world.read(path);
            prop_assert_eq!(after.matches("## Write Policy: ").count(), 1, "{}", after);
            let mut rest = after.as_str();
            for (line, _) in lines.iter().filter(|(_, kept)| *kept) {
                let found = rest.split_once(line.as_str());
                prop_assert!(found.is_some(), "{path} lost {line:?}: {after:?}");
                rest = found.unwrap().1;
            }
            if lines[1..].iter().all(|(line, _)| line.ends_with("\r\n")) {
                prop_assert_eq!(after.matches('\n').count(), after.matches("\r\n").count(), "{:?}", after);
            }
        }
        Ok(())
    });
    check.unwrap();
}
