//! A dispatch of `coder` that runs commands.

use serde_json::{Value, json};

use super::{Ran, Sent, World, text};

/// The usual brief, in which `coder` and `producer` may run these programs, and `env`, with any arguments.
pub fn brief_running(programs: &[&str]) -> Value {
    let mut brief = World::usual_brief();
    let entries: Vec<_> = programs.iter().chain(&["env"]).map(|it| json!({"prefix": [it], "args": "any"})).collect();
    for agent in ["coder", "producer"] {
        brief["agent_policies"][agent]["commands"] = entries.clone().into();
    }
    brief
}

/// Adds an entry to `coder`'s allowlist.
pub fn allow(brief: &mut Value, entry: Value) {
    brief["agent_policies"]["coder"]["commands"].as_array_mut().unwrap().push(entry);
}

pub struct Shell<'a> {
    world: &'a World,
    pub nonce: String,
}

impl World {
    pub fn shell(&self) -> Shell<'_> {
        Shell { world: self, nonce: self.dispatch("coder") }
    }

    /// The paths of all staged changes, sorted.
    pub fn staged_paths(&self) -> Vec<String> {
        let mut paths: Vec<_> = self.staged().iter().map(|change| text(change, "path")).collect();
        paths.sort();
        paths
    }

    /// Approves or rejects the one staged change of this path.
    #[track_caller]
    pub fn decide(&self, verb: &str, path: &str) {
        let change = self.staged().into_iter().find(|change| change["path"] == path).unwrap();
        self.ctl(&["staged", verb, &text(&change, "sid")]).ok();
    }

    /// Puts a directory first on the PATH that a later enrolment records.
    pub fn add_to_path(&mut self, directory: &std::path::Path) {
        let (_, path) = self.env.iter_mut().find(|(name, _)| name == "PATH").unwrap();
        *path = format!("{}:{}", directory.display(), path.display()).into();
    }
}

impl Shell<'_> {
    /// Queues a command. `more` holds further keys of the artifact.
    pub fn send(&self, argv: &[&str], more: Value) -> Sent {
        let mut artifact =
            json!({"kind": "command-request", "dispatch": self.nonce, "argv": argv, "purpose": "a test"});
        artifact.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.world.send_as("coder", json!({"kind": "run-request", "artifact": artifact}))
    }

    pub fn send_script(&self, script: &str) -> Sent {
        self.send(&["env", "sh", "-c", script], json!({}))
    }

    /// Runs a command that the runner must accept, whatever its own exit status.
    #[track_caller]
    pub fn run(&self, argv: &[&str]) -> Ran {
        let result = self.send(argv, json!({})).ok();
        Ran {
            code: result["exit"].as_i64().unwrap() as i32,
            stdout: text(&result, "stdout"),
            stderr: text(&result, "stderr"),
        }
    }

    #[track_caller]
    pub fn script(&self, script: &str) -> Ran {
        self.run(&["env", "sh", "-c", script])
    }

    #[track_caller]
    pub fn stage(&self, path: &str, content: &str) {
        self.world.stage(&self.nonce, path, content).ok();
    }
}
