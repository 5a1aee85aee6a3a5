//! What the policy says about one run of a command or gate.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use policy::brief::Gate;
use policy::command::Allowed;
use policy::{Policy, Refusal, RelPath, Site, limits, refusal};
use sandbox::{Mount, Program};
use wire::program;

use super::plan::Planner;
use super::supervise::refusal_for;
use super::workspace::CANDIDATES;

pub struct Job<'a> {
    pub site: &'a Site,
    /// `None` for a gate.
    pub agent: Option<&'a str>,
    /// The directories of PATH.
    pub path: Vec<PathBuf>,
    pub env: Option<&'a BTreeMap<String, String>>,
    pub network: bool,
    pub stdin: Option<&'a [u8]>,
    pub time: Duration,
    pub cwd: PathBuf,
    pub program: PathBuf,
    args: Vec<OsString>,
    exec: &'a [String],
    read: &'a [String],
}

impl<'a> Job<'a> {
    pub fn command(
        policy: &'a Policy,
        allowed: &'a Allowed,
        stdin: Option<&'a [u8]>,
        path: &str,
    ) -> Result<Self, Refusal> {
        let (site, agent, entry) = (policy.site(), allowed.agent(), allowed.entry());
        sandbox::required_abi(entry.network).map_err(refusal_for)?;
        let own = policy.brief().agent_policies.get(agent);
        let exec = policy.brief().confined_programs.get(agent).map_or(&[][..], |it| &it.exec);
        let in_project = |directory: Option<&RelPath>| directory.map_or(site.root.clone(), |it| site.root.join(it));
        let path = program::search_path(path, &site.root);
        // The entry's directory, not the request's: the agent does not choose which file a prefix means.
        let program = program::find(&allowed.argv()[0], &in_project(entry.directory()?.as_ref()), &path, exec, site)?;
        Ok(Self {
            site,
            agent: Some(agent.as_str()),
            path,
            env: own.map(|it| &it.env),
            network: entry.network,
            stdin,
            time: Duration::from_secs(entry.timeout.into()),
            cwd: in_project(allowed.cwd()),
            program,
            args: allowed.argv()[1..].iter().map(Into::into).collect(),
            exec,
            read: own.map_or(&[], |it| &it.read),
        })
    }

    pub fn gate(policy: &'a Policy, gate: &'a Gate, candidate: &RelPath, path: &str) -> Result<Self, Refusal> {
        let site = policy.site();
        let path = program::search_path(path, &site.root);
        let fill_in = |argument: &String| match argument.as_str() {
            "{file}" => Path::new(CANDIDATES).join(candidate.split().1).into(),
            // A file's name must not turn into an option.
            "{path}" if candidate.as_str().starts_with('-') => format!("./{}", candidate.as_str()).into(),
            "{path}" => candidate.as_str().into(),
            _ => argument.into(),
        };
        Ok(Self {
            site,
            agent: None,
            program: program::find(&gate.argv[0], &site.root, &path, &gate.exec, site)?,
            path,
            env: None,
            network: false,
            stdin: None,
            time: limits::GATE_TIME,
            cwd: site.root.clone(),
            args: gate.argv[1..].iter().map(fill_in).collect(),
            exec: &gate.exec,
            read: &[],
        })
    }

    /// The paths that the brief names for reading. One that is hidden in the project is shown after all.
    pub fn opened(&self) -> Vec<PathBuf> {
        let named = self.read.iter().chain(self.exec).map(|path| self.site.expand(path));
        named.filter(|path| !wire::places::PROJECT_FOLDERS.iter().any(|ours| path.ends_with(ours))).collect()
    }

    /// Adds what the brief opens, and what the program needs.
    pub fn add_to(&self, planner: &mut Planner<'_>) -> Result<(), Refusal> {
        for (key, paths) in [("exec", self.exec), ("read", self.read)] {
            for path in paths {
                let real = planner.resolve(&self.site.expand(path));
                // The brief was checked by its words; this is where its links lead today.
                self.site
                    .check_clear_of_private(&real)
                    .map_err(|fault| refusal!("the `{key}` path {path:?}: {fault}"))?;
                if real.starts_with(&self.site.root) || planner.shows(&real) || !real.exists() {
                    continue;
                }
                planner.mount(real.clone(), Mount::Sealed);
                if key == "exec" || real.ends_with(".cargo") {
                    planner.hide_credentials(&real);
                }
            }
        }
        planner.add_program(&self.program);
        if self.network {
            planner.show_tool("/etc/resolv.conf".as_ref());
        } else {
            planner.go_offline();
        }
        Ok(())
    }

    pub fn program(&self, mut env: BTreeMap<String, OsString>) -> Program {
        env.extend(self.env.into_iter().flatten().map(|(name, value)| (name.clone(), value.into())));
        let env = env.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Program { path: self.program.clone(), args: self.args.clone(), env, cwd: self.cwd.clone(), file_bytes: None }
    }
}
