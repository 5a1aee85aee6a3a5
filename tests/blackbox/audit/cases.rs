//! Agent files, and what the real harnesses give to each.

/// What a harness gives an agent, and so what the audit must say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gets {
    /// Read-only tools, or it is not loaded. There is no finding.
    Reading,
    /// A write, shell or dispatch tool. There is a finding with these words.
    Writing(&'static str),
    /// No such tool from today's harness, and still a finding with these words.
    Doubtful(&'static str),
}
use Gets::{Doubtful, Reading, Writing};

const NO_TOOLS: &str = "no `tools` key";
const CUT: &str = "ends the front matter at this `---`";

/// Front matter below `name`.
const CLAUDE: &[(&str, &str, Gets)] = &[
    ("commas", "description: d\ntools: Read, Grep\n", Reading),
    ("commas-edit", "description: d\ntools: Read,Edit\n", Writing("Edit")),
    ("spaces", "description: d\ntools: Read Grep\n", Reading),
    ("spaces-edit", "description: d\ntools: Read Edit\n", Writing("Edit")),
    ("flow", "description: d\ntools: [\"Read\", 'WebFetch']\n", Reading),
    ("flow-edit", "description: d\ntools: [Read, Write]\n", Writing("Write")),
    ("flow-lines", "description: d\ntools: [\n  \"Read\",\n  \"Grep\"\n]\nmodel: inherit\n", Reading),
    ("flow-lines-bash", "description: d\ntools: [\n  Read,\n  Bash\n]\nmodel: inherit\n", Writing("Bash")),
    ("block", "description: d\ntools:\n- Read\n# to search\n- Grep\n", Reading),
    ("block-bash", "description: d\ntools:\n  - Read\n\n# to test\n  - Bash\n", Writing("Bash")),
    ("block-tabs", "description: d\ntools:\n\t- Read\n\t- Bash\n", Writing("Bash")),
    ("folded", "description: d\ntools: >-\n  Read,\n  Edit\n", Writing("Edit")),
    ("colon", "description: Use when: reviewing\ntools: Read\n", Reading),
    ("colon-edit", "description: Use when: coding\ntools: [Read, Edit]\n", Writing("Edit")),
    (
        "examples",
        "description: Try it.\\n<example>\\nuser: \"hi\" \\d</example>\ncolor: #ff0000\ntools: Read\n",
        Reading,
    ),
    ("bold", "description: *Always* use it\ntools: Read\n", Reading),
    ("comment", "description: d\ntools: Read # never Bash\n", Reading),
    ("colon-comment", "description: Use when: reviewing\ntools: Read # never Bash\n", Writing("Bash")),
    ("no-tools", "description: d\n", Writing(NO_TOOLS)),
    ("capital", "description: d\nTools: Read\n", Writing(NO_TOOLS)),
    ("allowed", "description: d\nallowed-tools: Read\n", Writing(NO_TOOLS)),
    ("nested-key", "description: |\n  d\n  tools: Read\n", Writing(NO_TOOLS)),
    ("star", "description: d\ntools: [Read, '*']\n", Writing("*")),
    ("bare-star", "description: d\ntools: *\n", Writing("*")),
    ("dashes", "description: a --- b\ntools: Read\n", Writing(CUT)),
    ("dashes-block", "description: |\n  a\n  ---\n  b\ntools: Read\n", Writing(CUT)),
    ("dashes-comment", "description: d\n# --- access ---\ntools: Read\n", Writing(CUT)),
    ("dashes-accent", "description: é--- b\ntools: Read\n", Writing(CUT)),
    ("dashes-below", "tools: Read\ndescription: a --- b\n", Reading),
    ("memory", "description: d\ntools: Read\nmemory: project\n", Writing("`memory`")),
    ("twice", "description: d\ntools: Read\ntools: Edit\n", Writing("twice")),
    ("twice-safe", "description: d\ntools: Edit\ntools: Read\n", Doubtful("twice")),
    ("continued", "description: d\ntools: Read,\n  Edit\n", Writing("Edit")),
    ("task", "description: d\ntools: Read, Task\n", Writing("Task")),
    ("bash-pattern", "description: d\ntools: Read, Bash(git status)\n", Writing("Bash(git status)")),
    ("empty", "description: d\ntools:\n", Doubtful("empty")),
    ("empty-list", "description: d\ntools: []\n", Doubtful("empty")),
    ("canonical", "description: d\ntools: ['read', 'search']\n", Reading),
    ("map", "description: d\ntools:\n  read: true\n  write: true\n", Doubtful("write")),
    ("no-description", "tools: Edit\n", Reading),
    (
        "spilled",
        "description: Try it. Examples:\n\n<example>\nuser: \"hi\" now\n</example>\ncolor: red\n",
        Doubtful(NO_TOOLS),
    ),
    (
        "hooks",
        "description: d\ntools: Read\nhooks:\n  pre: |\n    echo a\n\n    # b\ncolor: red\n",
        Doubtful("`hooks`"),
    ),
    ("skills", "description: d\ntools: Read\nskills:\n- a\n", Doubtful("`skills`")),
    ("capabilities", "description: d\ncapabilities: [a]\ntools: Read\n", Doubtful("`capabilities`")),
    ("plan", "description: d\ntools: Read\npermissionMode: plan\n", Reading),
    ("accepting", "description: d\ntools: Read\npermissionMode: acceptEdits\n", Doubtful("`permissionMode`")),
    ("server", "description: d\ntools: Read\nmcpServers:\n  - db\n", Doubtful("`mcpServers`")),
    ("other-mcp", "description: d\ntools: Read, mcp__db__query\n", Doubtful("mcp__db__query")),
    ("ungranted", "description: d\ntools: Read, mcp__agentteams_runner__write_file\n", Doubtful("write_file")),
];

/// Each is a name, a path, the text and the verdict. Narrowing can mend them all.
pub fn claude() -> Vec<(&'static str, String, String, Gets)> {
    let file = |name: &str, keys: &str| format!("---\nname: {name}\n{keys}---\nDo the work.\n");
    let tools = |name: &str, tools: &str| file(name, &format!("description: Use when: asked\ntools: {tools}\n"));
    let listed = CLAUDE.iter().map(|&(name, keys, gets)| (name, format!("{name}.md"), file(name, keys), gets));
    let others = [
        ("crlf", "crlf.md", tools("crlf", "Read").replace('\n', "\r\n"), Reading),
        ("crlf-edit", "crlf-edit.md", tools("crlf-edit", "Read, Edit").replace('\n', "\r\n"), Writing("Edit")),
        ("bom", "bom.md", format!("\u{feff}{}", tools("bom", "Read")), Reading),
        ("bom-edit", "bom-edit.md", format!("\u{feff}{}", tools("bom-edit", "Edit")), Writing("Edit")),
        ("nested", "a/b/other-name.md", tools("nested", "Edit"), Writing("Edit")),
        ("hidden", ".old/hidden.md", tools("hidden", "Edit"), Writing("Edit")),
        ("in-references", "references/x.md", tools("in-references", "Edit"), Writing("Edit")),
        ("disguised", "orchestrator.md", tools("disguised", "Edit"), Writing("Edit")),
        ("readme", "README.md", "# Agents\n\n---\nname: readme\ndescription: d\n---\n".into(), Reading),
        ("no-name", "no-name.md", "---\ndescription: d\ntools: Edit\n---\n".into(), Reading),
    ];
    let all = listed.chain(others.map(|(name, path, text, gets)| (name, path.to_owned(), text, gets)));
    all.map(|(name, path, text, gets)| (name, format!(".claude/agents/{path}"), text, gets)).collect()
}

const GOOSE: &[(&str, &str, Gets)] = &[
    ("none", "extensions: []\n", Reading),
    ("missing", "", Writing("no `extensions`")),
    ("null", "extensions:\n", Writing("no `extensions`")),
    (
        "developer",
        "extensions:\n- type: builtin\n  name: developer\n  timeout: 300\n",
        Writing("write, edit and shell"),
    ),
    ("shell", "extensions:\n  - {type: platform, name: developer, available_tools: [shell]}\n", Writing("shell")),
    ("all", "extensions:\n  - {type: platform, name: developer, available_tools: []}\n", Writing("empty")),
    ("tree", "extensions:\n  - {type: platform, name: developer, available_tools: [tree]}\n", Reading),
    ("analyze", "extensions: [{type: builtin, name: developer, available_tools: [tree]}]\n", Doubtful("`analyze`")),
    (
        "analyze-off",
        "extensions:\n  - {type: builtin, name: developer, available_tools: [tree]}\n  \
         - {type: platform, name: analyze, available_tools: [__none__]}\n",
        Reading,
    ),
    ("todo", "extensions: [{type: platform, name: todo}]\n", Reading),
    ("summon", "extensions:\n  - type: platform\n    name: summon\n", Writing("`summon`")),
    ("sub", "extensions: []\nsub_recipes: []\n", Writing("`sub_recipes`")),
    ("unknown", "extensions:\n  - {type: stdio, name: db, cmd: /bin/false, args: []}\n", Doubtful("not known")),
    ("posing", "extensions:\n  - {type: stdio, name: todo, cmd: /bin/false, args: []}\n", Doubtful("another type")),
    (
        "reader",
        "extensions:\n  - {type: stdio, name: agentteams_readfs, cmd: /bin/false, args: []}\n",
        Doubtful("exactly"),
    ),
    (
        "desktop",
        "extensions: []\nrecipe:\n  title: t\n  description: d\n  prompt: Do the work.\n",
        Writing("no `extensions`"),
    ),
];

pub fn goose() -> Vec<(&'static str, String, String, Gets)> {
    let recipe = |keys| format!("title: t\ndescription: d\nprompt: Do the work.\n{keys}");
    GOOSE.iter().map(|&(name, keys, gets)| (name, format!(".goose/recipes/{name}.yaml"), recipe(keys), gets)).collect()
}
