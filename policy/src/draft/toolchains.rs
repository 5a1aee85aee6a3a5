//! The commands and lock files that go with Cargo, Python, Node and Go manifests.

use serde_json::{Value, json};

use super::{Survey, line};

const PYTHON_MANIFESTS: [&str; 5] =
    ["pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "requirements-dev.txt"];

/// A package's name with its version. It cannot be an option or a URL.
const PACKAGE: &str =
    r"@?[A-Za-z0-9_][A-Za-z0-9_.-]*(/[A-Za-z0-9_][A-Za-z0-9_.-]*)*(\[[a-z,-]+\])?([@=<>~!^]+[A-Za-z0-9_.*^~-]+)?";

const NODE_LOCKS: [(&str, &str); 5] = [
    ("pnpm", "pnpm-lock.yaml"),
    ("yarn", "yarn.lock"),
    ("bun", "bun.lock"),
    ("bun", "bun.lockb"),
    ("npm", "package-lock.json"),
];

/// Scripts of `package.json` that end by themselves, by their name before any `:`, and whether they change sources.
const NODE_SCRIPTS: [(&str, bool); 8] = [
    ("test", false),
    ("build", false),
    ("lint", false),
    ("check", false),
    ("typecheck", false),
    ("type-check", false),
    ("format", true),
    ("fmt", true),
];

pub fn is_manifest(path: &str) -> bool {
    let name = split(path).1;
    matches!(name, "Cargo.toml" | "package.json" | "go.mod") || PYTHON_MANIFESTS.contains(&name)
}

/// The directory with its final `/`, which is empty at the root, and the name.
fn split(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |at| at + 1))
}

#[derive(PartialEq)]
pub struct Command {
    prefix: Vec<String>,
    /// It changes sources or lock files, so only an agent that writes can use it.
    pub changes: bool,
    pub network: bool,
    takes_packages: bool,
    directory: String,
}

impl Command {
    pub fn entry(&self) -> String {
        let mut keys = vec![format!("\"prefix\": {}", line(&json!(self.prefix)))];
        keys.extend((!self.network).then(|| "\"args\": \"any\"".into()));
        keys.extend(self.takes_packages.then(|| format!("\"args\": [{}], \"variadic\": true", json!(PACKAGE))));
        keys.extend((!self.directory.is_empty()).then(|| format!("\"cwd\": {}", json!(self.directory))));
        keys.extend(self.network.then(|| "\"network\": true".into()));
        format!("{{{}}}", keys.join(", "))
    }
}

#[derive(Default)]
pub struct Toolchains {
    pub commands: Vec<Command>,
    /// Whether or not they exist yet.
    pub lock_files: Vec<String>,
}

impl Toolchains {
    pub fn of(survey: &Survey) -> Self {
        let mut found = Self::default();
        if survey.paths.contains(".git/") || survey.paths.contains(".git") {
            found.offline("git", &["status", "diff", "log", "show"], false);
        }
        for (path, text) in &survey.manifests {
            let (directory, name) = split(path);
            let place = Place { survey, directory, text: text.trim_start_matches('\u{feff}') };
            match name {
                "Cargo.toml" => found.cargo(&place),
                "package.json" => found.node(&place),
                "go.mod" => found.go(&place),
                _ => found.python(&place, name),
            }
        }
        found
    }

    fn add(&mut self, command: Command) {
        if !self.commands.contains(&command) {
            self.commands.push(command);
        }
    }

    /// Commands that take any arguments, in any directory.
    fn offline(&mut self, program: &str, subcommands: &[&str], changes: bool) {
        for subcommand in subcommands {
            let prefix = words(program, subcommand);
            self.add(Command { prefix, changes, network: false, takes_packages: false, directory: String::new() });
        }
    }

    /// `fetch` gets what the manifest names, and `add` takes the names of packages.
    fn online(&mut self, program: &str, fetch: Option<&str>, add: Option<&str>, directory: &str) {
        for (subcommand, takes_packages) in [(fetch, false), (add, true)] {
            if let Some(prefix) = subcommand.map(|subcommand| words(program, subcommand)) {
                let directory = directory.trim_end_matches('/').into();
                self.add(Command { prefix, changes: true, network: true, takes_packages, directory });
            }
        }
    }

    fn cargo(&mut self, place: &Place<'_>) {
        self.offline("cargo", &["test", "build", "check", "clippy"], false);
        self.offline("cargo", &["fmt"], true);
        let is_workspace = |above: &&str| {
            place.survey.manifests.get(&format!("{above}Cargo.toml")).is_some_and(|text| text.contains("[workspace"))
        };
        let workspace = place.upwards().find(is_workspace).unwrap_or(place.directory);
        self.online("cargo", Some("fetch"), None, workspace);
        self.lock_files.push(format!("{workspace}Cargo.lock"));
    }

    fn go(&mut self, place: &Place<'_>) {
        self.offline("go", &["test", "build", "vet"], false);
        self.offline("go", &["fmt"], true);
        self.online("go", Some("mod tidy"), Some("get"), place.directory);
        self.lock_files.push(format!("{}go.sum", place.directory));
    }

    fn node(&mut self, place: &Place<'_>) {
        let manifest: Value = serde_json::from_str(place.text).unwrap_or_default();
        let locked = place.upwards().find_map(|above| {
            NODE_LOCKS.iter().find(|(_, lock)| place.has(above, lock)).map(|(manager, _)| (*manager, above))
        });
        let named = manifest["packageManager"].as_str().and_then(|name| name.split('@').next());
        let named = NODE_LOCKS.iter().map(|(manager, _)| *manager).find(|manager| Some(*manager) == named);
        let (manager, workspace) = locked.unwrap_or((named.unwrap_or("npm"), place.directory));
        for script in manifest["scripts"].as_object().into_iter().flat_map(|scripts| scripts.keys()) {
            let kind = NODE_SCRIPTS.iter().find(|(kind, _)| script.split(':').next() == Some(kind));
            if let Some((_, changes)) = kind.filter(|_| !script.contains("watch") && !script.contains([' ', '\0'])) {
                self.offline(manager, &["test"][..usize::from(script == "test")], false);
                self.offline(manager, &[&format!("run {script}")], *changes || script.ends_with("fix"));
            }
        }
        self.online(manager, Some("install"), None, workspace);
        self.online(manager, None, Some(if manager == "npm" { "install" } else { "add" }), place.directory);
        let lock = NODE_LOCKS.iter().find(|(known, _)| *known == manager);
        self.lock_files.extend(lock.map(|(_, lock)| format!("{workspace}{lock}")));
    }

    fn python(&mut self, place: &Place<'_>, name: &str) {
        let nearest = |name: &str| place.upwards().find(|above| place.has(above, name));
        let managed = |manager: &'static str| {
            let named = place.text.contains(&format!("[tool.{manager}")).then_some(place.directory);
            nearest(&format!("{manager}.lock")).or(named).map(|workspace| (manager, workspace))
        };
        let venv = [".venv/", "venv/"].into_iter().find_map(|venv| Some((nearest(venv)?, format!("{venv}bin/python"))));
        let python = venv.as_ref().map(|(directory, python)| format!("{directory}{python}"));
        let manager = managed("uv").or_else(|| managed("poetry")).or_else(|| managed("pdm"));
        let mut launchers = Vec::new();
        launchers.extend(manager.map(|(manager, _)| (manager, "run")));
        launchers.extend(python.as_deref().or(manager.is_none().then_some("python3")).map(|python| (python, "-m")));
        for (program, option) in launchers {
            let mut offer = |tool: &str, changes| self.offline(program, &[&format!("{option} {tool}")], changes);
            offer("pytest", false);
            if option == "-m" && !place.text.contains("pytest") {
                offer("unittest", false);
            }
            let ruff = place.text.contains("ruff") || nearest("ruff.toml").is_some();
            let mentions = |tool| place.text.contains(tool);
            let tools = [
                (ruff, "ruff check", false),
                (ruff, "ruff format", true),
                (mentions("black"), "black", true),
                (mentions("mypy"), "mypy", false),
            ];
            tools.into_iter().filter(|(used, ..)| *used).for_each(|(_, tool, changes)| offer(tool, changes));
        }
        if let Some((manager, workspace)) = manager {
            self.online(manager, Some(if manager == "uv" { "sync" } else { "install" }), None, workspace);
            self.online(manager, None, Some("add"), place.directory);
            self.lock_files.push(format!("{workspace}{manager}.lock"));
        } else if let Some((directory, python)) = &venv {
            let is_beside = name.ends_with(".txt") && *directory == place.directory;
            let listed = is_beside.then(|| format!("-m pip install -r {name}"));
            self.online(python, listed.as_deref(), Some("-m pip install"), directory);
        }
    }
}

fn words(program: &str, rest: &str) -> Vec<String> {
    [program].into_iter().chain(rest.split(' ')).map(String::from).collect()
}

/// A manifest in its project.
struct Place<'a> {
    survey: &'a Survey,
    directory: &'a str,
    text: &'a str,
}

impl<'a> Place<'a> {
    /// Its directory and those above, nearest first.
    fn upwards(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let directory = self.directory;
        directory.rmatch_indices('/').map(move |(at, _)| &directory[..=at]).chain([""])
    }

    fn has(&self, directory: &str, name: &str) -> bool {
        self.survey.paths.contains(&format!("{directory}{name}"))
    }
}
