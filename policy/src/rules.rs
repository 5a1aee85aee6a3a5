//! A brief bound to one project, and the decision on where an agent may write.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::brief::{Args, Gate, WritePolicy};
use crate::path::is_within;
use crate::{Brief, Refusal, RelPath, Sha256, Slug, json, refusal, refuse, text};

/// Where a project is. All paths are absolute and real.
#[derive(Clone, Debug)]
pub struct Site {
    pub root: PathBuf,
    pub brief: PathBuf,
    pub home: PathBuf,
    /// The config, state and runtime directories. No project or sandbox may hold them or lie in them.
    pub private: Vec<PathBuf>,
}

impl Site {
    /// A path from the brief, with `~/` expanded.
    pub fn expand(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").map_or_else(|| path.into(), |rest| self.home.join(rest.trim_start_matches('/')))
    }

    /// Refuses a path that would show the keys, the state or the bus to agents.
    pub fn check_clear_of_private(&self, path: &Path) -> Result<(), Refusal> {
        match self.private.iter().find(|private| private.starts_with(path) || path.starts_with(private)) {
            Some(private) => refuse!(
                "{} overlaps {}, which agents must not reach; name a directory that is apart from it",
                path.display(),
                private.display()
            ),
            None => Ok(()),
        }
    }
}

/// A brief that is fit to serve for one project.
#[derive(Debug)]
pub struct Policy {
    brief: Brief,
    site: Site,
    brief_path: Option<RelPath>,
}

/// A path that an agent may change.
#[must_use]
#[derive(Debug)]
pub struct Writable(RelPath);

impl Writable {
    pub fn path(&self) -> &RelPath {
        &self.0
    }
}

impl Policy {
    /// `keys` are the brief's policy keys; `confined` is the operator's `confined/ID.json`, if there is one.
    pub fn new(keys: &Value, confined: Option<&Value>, site: Site) -> Result<Self, Refusal> {
        let brief = match confined {
            Some(file) => with_confined_file(keys, file)?,
            None => Brief::from_keys(keys.clone())?,
        };
        if brief.write_policy != WritePolicy::OrchestratorOnly {
            refuse!("write_policy: \"default\" is not served; set it to \"orchestrator-only\"");
        }
        let brief_path = site.brief.to_str().and_then(|path| RelPath::in_project(path, &site.root).ok());
        let policy = Self { brief, site, brief_path };
        policy.check_against_site()?;
        Ok(policy)
    }

    fn check_against_site(&self) -> Result<(), Refusal> {
        self.site.check_clear_of_private(&self.site.root)?;
        let visible = |key: String, paths: &[String]| {
            let check = |path: &String| self.site.check_clear_of_private(&self.site.expand(path));
            paths.iter().try_for_each(check).map_err(|fault| refusal!("{key}: {fault}"))
        };
        let programs = |key: String, paths: &[String]| {
            if let Some(path) = paths.iter().find(|path| self.site.root.starts_with(self.site.expand(path))) {
                refuse!("{key}: {path:?} holds the whole project; name the directory of the programs");
            }
            visible(key, paths)
        };
        for (agent, policy) in &self.brief.agent_policies {
            let key = format!("agent_policies.{agent}");
            if let Some(scope) = policy.write_scopes.iter().find(|it| it.path().is_control_plane(self.brief_path())) {
                refuse!("{key}.write_scopes: \"{scope}\" is the brief, which no agent may write; remove it");
            }
            visible(format!("{key}.read"), &policy.read)?;
            for (index, entry) in policy.commands.iter().enumerate() {
                if let Args::Patterns(patterns) = &entry.args
                    && let Some(error) = patterns.iter().find_map(|pattern| pattern.regex().err())
                {
                    refuse!("{key}.commands[{index}].args: {error}; write a simpler pattern");
                }
            }
        }
        for (agent, confinement) in &self.brief.confined_programs {
            programs(format!("confined_programs.{agent}.exec"), &confinement.exec)?;
        }
        let mut gates = self.brief.proposal_gates.iter();
        gates.try_for_each(|(name, gate)| programs(format!("proposal_gates.{name}.exec"), &gate.exec))
    }

    pub fn brief(&self) -> &Brief {
        &self.brief
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    /// The brief's path, if it lies in the project.
    pub fn brief_path(&self) -> Option<&RelPath> {
        self.brief_path.as_ref()
    }

    /// Whether `agent` may propose a change to `path`.
    pub fn writable(&self, agent: &Slug, path: RelPath) -> Result<Writable, Refusal> {
        self.check_unguarded(&path)?;
        if !self.in_scope(agent, &path) {
            refuse!(
                "{path} is outside {agent}'s write_scopes ({}); use a path in them, or ask the operator to widen them",
                text::list(self.brief.scopes(agent.as_str()))
            );
        }
        Ok(Writable(path))
    }

    /// Whether `path` may change as the output of one of `agent`'s commands.
    pub fn writable_as_output(&self, agent: &Slug, path: RelPath) -> Result<Writable, Refusal> {
        let entries = self.brief.commands(agent.as_str());
        if self.in_write_root(agent, &path) || entries.iter().flat_map(|it| &it.writes).any(|glob| glob.matches(&path))
        {
            return self.restorable(path);
        }
        self.writable(agent, path)
    }

    /// Whether an undo may put `path` back. Scopes do not matter, because the content is not an agent's.
    pub fn restorable(&self, path: RelPath) -> Result<Writable, Refusal> {
        self.check_unguarded(&path)?;
        Ok(Writable(path))
    }

    /// Refuses the control plane and protected paths, which beat every rule that allows.
    pub fn check_unguarded(&self, path: &RelPath) -> Result<(), Refusal> {
        if path.is_control_plane(self.brief_path()) {
            refuse!("{path} is in the control plane, which no agent may change; ask the operator to edit it");
        }
        if let Some(glob) = self.brief.protected_paths.iter().find(|glob| glob.matches_any_case(path)) {
            refuse!("{path} is protected (protected_paths has \"{glob}\"); ask the operator to edit it");
        }
        Ok(())
    }

    pub fn in_scope(&self, agent: &Slug, path: &RelPath) -> bool {
        self.brief.scopes(agent.as_str()).iter().any(|scope| scope.covers(path))
    }

    /// Whether `path` lies under one of the agent's `confined_programs.write` directories.
    pub fn in_write_root(&self, agent: &Slug, path: &RelPath) -> bool {
        let roots = self.brief.confined_programs.get(agent).map_or(&[][..], |confinement| &confinement.write);
        let roots = roots.iter().filter_map(|root| root.trim_end_matches('/').parse::<RelPath>().ok());
        roots.into_iter().any(|root| is_within(path.as_str(), root.as_str()))
    }

    /// The gates that content for `path` must pass: those whose glob matches, and those `named`.
    pub fn gates_for(&self, path: &RelPath, named: &[String]) -> Result<Vec<(&String, &Gate)>, Refusal> {
        let gates = &self.brief.proposal_gates;
        if let Some(unknown) = named.iter().find(|name| !gates.contains_key(*name)) {
            refuse!(
                "there is no gate {:?}; the brief's gates are: {}",
                text::shorten(unknown, 80),
                text::list(gates.keys())
            );
        }
        let applies = |(name, gate): &(&String, &Gate)| {
            named.contains(name) || gate.glob.as_ref().is_some_and(|glob| glob.matches_any_case(path))
        };
        Ok(gates.iter().filter(applies).collect())
    }

    /// Whether this project's agents could change something in the project at `other`.
    pub fn reaches_into(&self, other: &Path) -> bool {
        let Some(inner) = other.to_str().and_then(|path| RelPath::in_project(path, &self.site.root).ok()) else {
            return false;
        };
        let overlaps = |start: &str| is_within(start, inner.as_str()) || is_within(inner.as_str(), start);
        let reaches = |agent: &Slug| {
            let mut globs = self.brief.commands(agent.as_str()).iter().flat_map(|entry| &entry.writes);
            let roots = self.brief.confined_programs.get(agent).map_or(&[][..], |confinement| &confinement.write);
            self.brief.scopes(agent.as_str()).iter().any(|scope| scope.reaches_below(&inner))
                || globs.any(|glob| glob.literal_start().is_some_and(|start| overlaps(start.as_str())))
                || roots.iter().any(|root| overlaps(root.trim_start_matches("./").trim_end_matches('/')))
        };
        let guarded = format!("{}/*", inner.as_str()).parse().is_ok_and(|any| self.check_unguarded(&any).is_err());
        !guarded && self.brief.agent_policies.keys().any(reaches)
    }

    #[cfg(test)]
    pub(crate) fn for_test(mut keys: Value) -> Self {
        keys["write_policy"] = "orchestrator-only".into();
        Self::new(&keys, None, tests::site()).unwrap()
    }
}

/// `confined/ID.json`: the agents' entries, bare or under `confined_programs`, and what gates may execute.
#[derive(Deserialize)]
struct ConfinedFile {
    #[serde(default)]
    gate_exec: BTreeMap<String, Value>,
    #[serde(default)]
    gate_argv_sha256: BTreeMap<String, Sha256>,
    confined_programs: Option<Value>,
    #[serde(flatten)]
    bare: serde_json::Map<String, Value>,
}

fn with_confined_file(keys: &Value, file: &Value) -> Result<Brief, Refusal> {
    let as_written = Brief::from_keys(keys.clone())?;
    let file: ConfinedFile = json::shape(file).map_err(|fault| refusal!("the confined/ file: {fault}"))?;
    let mut merged = keys.clone();
    if let (Some(_), Some(key)) = (&file.confined_programs, file.bare.keys().next()) {
        refuse!("the confined/ file: unknown key {key:?}; move it into confined_programs");
    }
    if let Some(programs) = file.confined_programs.or((!file.bare.is_empty()).then(|| file.bare.into())) {
        if !as_written.confined_programs.is_empty() {
            refuse!("confined_programs: it is in both the brief and the confined/ file; keep one of them");
        }
        merged["confined_programs"] = programs;
    }
    for (name, exec) in file.gate_exec {
        let Some(gate) = merged.get_mut("proposal_gates").and_then(|gates| gates.get_mut(&name)) else {
            refuse!("gate_exec.{name}: the brief has no such gate; remove it from the confined/ file");
        };
        let argv = Sha256::of(json::compact(&gate["argv"]));
        if file.gate_argv_sha256.get(&name) != Some(&argv) {
            refuse!(
                "gate_argv_sha256.{name}: it does not match the gate's argv; check the gate, then set it to {argv}"
            );
        }
        gate["exec"] = exec;
    }
    Ok(Brief::from_keys(merged)?.written_as(as_written))
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;

    pub(crate) fn site() -> Site {
        let private = vec!["/h/.config/agentteams".into(), "/h/.local/state/agentteams".into()];
        Site { root: "/h/p".into(), brief: "/h/p/team/brief.json".into(), home: "/h".into(), private }
    }

    #[test]
    fn denials_beat_scopes() {
        let policy = Policy::for_test(json!({
            "agent_policies": {"a": {"write_scopes": ["src/", "team/"]}}, "protected_paths": ["src/gen"]
        }));
        let verdict = |path: &str| policy.writable(&"a".parse().unwrap(), path.parse().unwrap()).map(|_| ());
        assert_eq!(verdict("team/notes.md"), Ok(()));
        for (path, cause) in [("team/brief.json", "control plane"), ("src/GEN/a", "protected"), ("b", "write_scopes")] {
            assert!(verdict(path).unwrap_err().0.contains(cause), "{path}");
        }
    }

    #[test]
    fn nothing_in_a_brief_can_expose_the_keys() {
        for (key, value) in [
            ("agent_policies", json!({"a": {"read": ["~/.config"]}})),
            ("agent_policies", json!({"a": {"read": ["/h/.local/state/agentteams/x"]}})),
            ("agent_policies", json!({"a": {"write_scopes": ["team/brief.json"]}})),
            ("confined_programs", json!({"a": {"exec": ["/"]}})),
            ("confined_programs", json!({"a": {"exec": ["/h/p"]}})),
            ("proposal_gates", json!({"g": {"argv": ["x"], "exec": ["~/"]}})),
        ] {
            let error =
                Policy::new(&json!({"write_policy": "orchestrator-only", key: value}), None, site()).unwrap_err();
            assert!(error.0.starts_with(key), "{error}");
        }
    }

    #[test]
    fn the_confined_file_binds_a_gate_to_its_argv() {
        let keys = json!({"write_policy": "orchestrator-only", "proposal_gates": {"g": {"argv": ["x", "{file}"]}}});
        let file =
            |hash| json!({"a": {"exec": ["/opt"]}, "gate_exec": {"g": ["/opt"]}, "gate_argv_sha256": {"g": hash}});
        let policy = Policy::new(&keys, Some(&file(Sha256::of(r#"["x","{file}"]"#))), site()).unwrap();
        assert_eq!(policy.brief().proposal_gates["g"].exec, ["/opt"]);
        assert_eq!((policy.brief().confined_programs.len(), policy.brief().keys()), (1, &keys));
        assert!(Policy::new(&keys, Some(&file(Sha256::of("other"))), site()).is_err());
    }

    #[test]
    fn a_project_in_a_scope_is_within_reach() {
        let policy = Policy::for_test(json!({"agent_policies": {"a": {"write_scopes": ["src/", "libs/*/src/"]}}}));
        let reached = ["/h/p/src/x", "/h/p/libs/x", "/h/p/docs", "/h/p/.claude/worktrees/w", "/h/q", "/h/p"];
        assert_eq!(reached.map(|it| policy.reaches_into(it.as_ref())), [true, true, false, false, false, false]);
    }
}
