//! Makes an enrolment from a project as it is now, shows it to the operator, and stores it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use policy::{Sha256, text};
use serde_json::Value;
use wire::diff::{self, Line, Style};
use wire::places::{BIN, MCP_SERVER};
use wire::{Enrolment, LedgerKey, Places, ProjectId, owned, pins};

use crate::{adopt, signing};

const SERVER: &str = "agentteams-mcp";

/// Another of our programs, from the same installation as this one.
pub fn sibling(name: &str) -> Result<PathBuf> {
    let path = std::env::current_exe()?.with_file_name(name);
    ensure!(path.is_file(), "{} is missing; install all four programs together, or run `cargo build`", path.display());
    Ok(path)
}

/// An enrolment that has passed every check but the operator's.
pub struct Candidate {
    pub enrolment: Enrolment,
    /// The one that it replaces.
    pub old: Option<Enrolment>,
    server: Vec<u8>,
}

impl Candidate {
    /// `root` is a real path.
    pub fn new(places: &Places, root: &Path, brief: &Path) -> Result<Self> {
        // A link stays a link, so that replacing it is noticed.
        let brief = brief
            .parent()
            .unwrap_or(brief)
            .canonicalize()
            .map(|folder| folder.join(brief.file_name().unwrap_or_default()));
        let brief = brief.context("cannot find the brief's folder")?;
        let git_dir = wire::git::directory(root);
        let paths = [root, &brief].into_iter().chain(git_dir.as_deref());
        paths.into_iter().try_for_each(|path| {
            path.to_str().map(drop).with_context(|| format!("{} is not UTF-8; rename it", path.display()))
        })?;
        let (old, server) = (Enrolment::load(places, root)?, fs::read(sibling(SERVER)?)?);
        let mut pins = pins::read(root)?;
        pins.insert(SERVER.into(), Sha256::of(&server));
        let enrolment = Enrolment {
            version: Enrolment::VERSION,
            root: root.into(),
            git_dir,
            policy: wire::enrolment::read_policy(&brief)?,
            brief,
            confined: owned::read_json(&places.confined(&ProjectId::of(root)))?,
            pins,
            path: std::env::var("PATH").unwrap_or_else(|_| "/usr/local/bin:/usr/bin:/bin".into()),
            adopted_grants: old.as_ref().map(|old| old.adopted_grants.clone()).unwrap_or_default(),
            parent: old.as_ref().and_then(|old| old.parent.clone()),
        };
        enrolment.approved(places).with_context(|| enrolment.brief.display().to_string())?;
        enrolment.check_out_of_reach(places)?;
        Enrolment::all(places).iter().try_for_each(|other| enrolment.check_cannot_reach(other, places))?;
        Ok(Self { enrolment, old, server })
    }

    pub fn is_unchanged(&self) -> bool {
        self.old.as_ref() == Some(&self.enrolment)
    }

    /// All that approval would put in force, or how that differs from what is in force.
    pub fn review(&self) -> Vec<Line> {
        let new = statements(&self.enrolment);
        match &self.old {
            None => new.lines().map(|line| Line::new(Style::Plain, format!("  {line}"))).collect(),
            Some(old) => {
                let changes = diff::hunks(statements(old).as_bytes(), new.as_bytes());
                changes.into_iter().filter(|line| matches!(line.style, Style::Added | Style::Removed)).collect()
            }
        }
    }

    /// Puts it in force. Every step can be repeated, and the enrolment comes last. Gives notes for the operator.
    pub fn commit(&self, places: &Places) -> Result<Vec<String>> {
        let (enrolment, id) = (&self.enrolment, self.enrolment.id());
        let key = LedgerKey::create(places)?;
        signing::create_default_key(places)?;
        let notes = if self.old.is_none() { adopt::ledger(places, &key, &enrolment.root)? } else { Vec::new() };
        for (name, hash) in &enrolment.pins {
            let copy = places.pinned_copy(&id, hash);
            let bytes =
                if name == SERVER { self.server.clone() } else { fs::read(enrolment.root.join(BIN).join(name))? };
            ensure!(
                Sha256::of(&bytes) == *hash,
                "{BIN}/{} changed after it was shown; run this again",
                text::visible(name)
            );
            if fs::read(&copy).ok().is_none_or(|kept| kept != bytes) {
                owned::write(&copy, &bytes, 0o600)?;
            }
        }
        let installed = enrolment.root.join(MCP_SERVER);
        owned::write_new(&enrolment.root.join(".agentteams/.gitignore"), b"*\n", 0o600)?;
        if fs::read(&installed).ok().is_none_or(|present| present != self.server) {
            owned::write(&installed, &self.server, 0o755)?;
        }
        enrolment.save(places)?;
        let dropped = self
            .old
            .iter()
            .flat_map(|old| old.pins.values())
            .filter(|hash| !enrolment.pins.values().any(|it| it == *hash));
        dropped.for_each(|hash| drop(fs::remove_file(places.pinned_copy(&id, hash))));
        Ok(notes)
    }
}

/// One line for each fact, so that a diff shows exactly the facts that changed.
fn statements(enrolment: &Enrolment) -> String {
    fn flatten(key: &str, value: &Value, out: &mut String) {
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                fields.iter().for_each(|(name, it)| flatten(format!("{key}.{name}").trim_start_matches('.'), it, out));
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                items.iter().for_each(|it| state(key, it, out))
            }
            Value::Null => {}
            _ => state(key, value, out),
        }
    }
    fn state(key: &str, value: &Value, out: &mut String) {
        *out += &format!("{}: {value}\n", text::visible(key));
    }
    let mut out = String::new();
    flatten("", &enrolment.policy, &mut out);
    let Enrolment { brief, git_dir, confined, pins, path, adopted_grants, .. } = enrolment;
    let rest = serde_json::json!({"brief": brief, "git directory": git_dir, "confined file": confined, "PATH": path});
    flatten("", &rest, &mut out);
    pins.iter().for_each(|(name, hash)| state(&format!("pinned {name}"), &hash.to_string().into(), &mut out));
    adopted_grants
        .iter()
        .for_each(|(id, hash)| state(&format!("adopted grant {id}"), &hash.to_string().into(), &mut out));
    out
}
