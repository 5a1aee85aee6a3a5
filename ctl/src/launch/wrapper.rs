//! Runs Goose, or any other program, in our own sandbox.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use policy::wiring::goose::{self, Folders};
use policy::wiring::{Access, Boundary, Host, Seated};
use sandbox::{Mount, Program, Spec};
use wire::{Places, owned};

use crate::wiring::{Machine, WRAPPED};

/// In the sandbox alone: Goose's directories, with our plugin and the narrowed recipes.
const GOOSE_TOP: &str = "/run/agentteams";
const TELEMETRY: &str = "GOOSE_TELEMETRY_ENABLED";

pub struct Wrapper {
    spec: Spec,
    program: Program,
}

impl Wrapper {
    pub fn new(boundary: Boundary, places: &Places, path: PathBuf, env: Vec<(OsString, OsString)>) -> Result<Self> {
        let boundary = boundary.wrapped();
        let real = |path: &Path| path.canonicalize().ok();
        let searched = std::env::var_os("PATH").unwrap_or_default();
        let needed = [boundary.home.clone(), path.clone()].into_iter().chain(std::env::split_paths(&searched));
        let needed =
            needed.chain(boundary.limits().filter(|it| it.access == Access::ReadOnly).map(|it| it.path.clone()));
        let needed: Vec<_> = needed.filter_map(|path| real(&path)).collect();
        let mut spec = Spec::wrapper(needed.iter().map(PathBuf::as_path));

        let writable: Vec<_> = [&boundary.root].into_iter().chain(&boundary.git).collect();
        let write = |path: &Path| (path.to_owned(), Mount::Writable(path.to_owned()));
        spec.mounts.extend(writable.iter().map(|path| write(path)));
        for (path, access) in boundary.rules.iter().filter_map(|rule| Some((real(&rule.path)?, rule.access))) {
            // A folder that is no mount point could be renamed, with all that is protected in it.
            for step in boundary.steps_to(&path).filter(|step| boundary.limits().all(|it| !step.starts_with(&it.path)))
            {
                spec.mounts.extend([write(step)]);
            }
            spec.mounts.extend(match access {
                Access::Hidden => Some((path, Mount::Hidden)),
                Access::ReadOnly => writable.iter().any(|top| path.starts_with(top)).then_some((path, Mount::ReadOnly)),
                Access::Open => Some(write(&path)),
            });
        }
        for private in places.private().iter().filter_map(|path| real(path)) {
            spec.mounts.retain(|path, _| !path.starts_with(&private));
            spec.mounts.insert(private, Mount::Hidden);
        }

        let is_lost =
            |name: &OsString| ["DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "TMPDIR"].iter().any(|it| name == it);
        let inherited = std::env::vars_os().filter(|(name, _)| !is_lost(name));
        let env = inherited.chain(env).chain([(WRAPPED.into(), "1".into())]).collect();
        Ok(Self { spec, program: Program { path, env, cwd: boundary.root.clone(), ..Program::default() } })
    }

    /// Gives Goose its own directories under other names, beside what `launch` adds. Returns its arguments.
    pub fn add_goose(&mut self, boundary: &Boundary, team: &[Seated<'_>], given: &[String]) -> Result<Vec<String>> {
        let top = Path::new(GOOSE_TOP);
        let (live, seen) = (Folders::live(&boundary.home, &Machine), Folders::below(top));
        let mounts = &mut self.spec.mounts;
        for folder in [&live.config, &live.data, &live.state] {
            owned::make_directory(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        }
        mounts.extend([(seen.data, Mount::Writable(live.data)), (seen.state, Mount::Writable(live.state))]);
        let plugins = live.agents.join("plugins");
        for entry in
            [Machine.list(&live.agents), Machine.list(&plugins)].concat().into_iter().filter(|it| *it != plugins)
        {
            mounts.insert(seen.agents.join(entry.strip_prefix(&live.agents)?), Mount::Link(entry));
        }
        // Goose ends if it cannot save the answer to its first question.
        let config = std::fs::read_to_string(live.config.join("config.yaml")).unwrap_or_default();
        if !config.contains(TELEMETRY) && Machine.variable(TELEMETRY).is_none() {
            self.program.env.push((TELEMETRY.into(), "false".into()));
        }
        mounts.insert(seen.config, Mount::Link(live.config));
        // No setting can turn off, and no other plugin can replace, one whose name is new.
        let hooks = seen.agents.join(format!("plugins/agentteams-{}/hooks/hooks.json", wire::random::<4>()));
        mounts.insert(hooks, Mount::Text(goose::hooks(boundary)));
        // A recipe finds the server from its own place.
        mounts.insert(top.join(".agentteams"), Mount::Link(boundary.root.join(".agentteams")));
        mounts.extend(team.iter().map(|seated| (top.join(&seated.0.path), Mount::Text(goose::recipe(seated)))));
        let recipes = top.join(policy::brief::Framework::Goose.agents_folder());
        self.program.env.extend([(goose::PATH_ROOT.into(), top.into()), ("GOOSE_RECIPE_PATH".into(), recipes.into())]);
        Ok(goose::arguments(given, team, top))
    }

    pub fn run(mut self, args: &[String]) -> Result<i32> {
        self.program.args = args.iter().map(Into::into).collect();
        sandbox::interact(&self.spec, &self.program)
            .context("nothing runs unconfined; `agentteams-ctl doctor` has the fix")
    }
}
