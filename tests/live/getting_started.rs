//! Runs the commands of docs/getting-started.md as they are written.

use crate::harness::{Harness, shell};
use crate::promises::change;
use crate::stage::with_nothing;
use crate::support::assert_has;

const GUIDE: &str = include_str!("../../docs/getting-started.md");

const REPOSITORY: [(&str, &str); 10] = [
    ("Cargo.toml", "[package]\nname = \"shop\"\nversion = \"0.1.0\"\nedition = \"2021\"\n"),
    ("src/lib.rs", "pub fn price() -> u32 {\n    1\n}\n"),
    ("api/pyproject.toml", "[project]\nname = \"api\"\nversion = \"0.1.0\"\n"),
    ("api/app.py", "print('api')\n"),
    ("package.json", "{\"name\": \"web\", \"scripts\": {\"test\": \"node src/title.js\"}}\n"),
    ("src/title.js", "console.log('the title is ' + 'old');\n"),
    (".gitignore", "target/\nnode_modules/\n"),
    ("CLAUDE.md", "Prices are in cents.\n"),
    (
        ".claude/agents/coder.md",
        "---\nname: coder\ndescription: Implements features\ntools: Read, Edit, Write, Bash\n---\nWrite code.\n",
    ),
    (
        ".claude/agents/reviewer.md",
        "---\nname: reviewer\ndescription: Reviews changes\ntools: Read, Grep, Glob\n---\nFind bugs.\n",
    ),
];

#[test]
fn the_guide_leads_to_a_confined_team() {
    with_nothing(Harness::Claude, |stage| {
        let world = &stage.world;
        REPOSITORY.iter().for_each(|(path, text)| world.write(path, text));
        world.git(&["add", "."]);
        world.git(&["commit", "-qm", "start"]);

        let block = GUIDE.split("```sh\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
        let commands: Vec<_> = block.lines().collect();
        assert!(commands.len() <= 5);
        let (launch, set_up) = commands.split_last().unwrap();
        for command in set_up {
            eprintln!("{}", stage.run_in(&world.root, &["sh", "-c", command], "").ok());
        }
        let scripts = change("src/title.js", ("old", "new"), &["npm", "test"]);
        let scripts = scripts.step("main", "probe", |_| shell("agentteams-ctl wiring probe"));
        // Without a terminal, Claude Code reads its prompt from standard input.
        let (seen, ran) = stage.model.follow(scripts, || stage.run_in(&world.root, &["sh", "-c", launch], "@@main"));
        ran.ok();

        assert_has(&seen["test"], "the title is new");
        assert_has(&seen["probe"], "The boundary holds");
        assert_has(world.read("src/title.js"), "new");
        assert_eq!(world.git(&["status", "--porcelain"]), " M src/title.js\n?? brief.json\n");
    });
}
