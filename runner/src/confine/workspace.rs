//! The layers, caches and ready sandbox of one dispatch, or of one gate at a time.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use policy::command::Allowed;
use policy::{Policy, Refusal, RelPath, refusal};
use sandbox::{Mount, Program, Sandbox};

use super::dir::Dir;
use super::harvest::{Field, Harvest};
use super::hint::Setting;
use super::ignored::Ignored;
use super::job::Job;
use super::plan::{self, Plan, Planner};
use super::ready::Ready;
use super::supervise::{self, refusal_for};
use super::survey::{Findings, Veil, folders_above};
use super::toolchains::{Caches, OTHER_CACHES};
use super::view::View;
use super::watch::Changes;
use super::{Cancel, Ended, Ending, Overlaid, Project, Ran, locked};

/// Where a gate finds its candidate.
pub const CANDIDATES: &str = "/run/candidate";

pub struct Workspace {
    project: Arc<Project>,
    directory: PathBuf,
    view: View,
    /// The git directory, if it is outside the project.
    git: Option<View>,
    /// The folders of the repository above the project.
    above: Vec<PathBuf>,
    caches: Dir,
    /// What others changed in the real project since the last command started.
    changes: Arc<Mutex<Changes>>,
    ready: Option<Ready>,
}

/// A job whose processes have all ended. Its sandbox may still have the layers mounted.
struct Run {
    ended: Ended,
    sandbox: Sandbox,
    plan: Plan,
}

pub fn layer_failure(error: io::Error) -> Refusal {
    error
        .downcast()
        .unwrap_or_else(|error| refusal!("cannot prepare the sandbox's view: {error}; run `agentteams-ctl doctor`"))
}

impl Workspace {
    pub fn create(project: &Arc<Project>) -> io::Result<Self> {
        let directory = project.new_layer_path();
        let mut survey = project.survey();
        Ok(Self {
            view: View::create(&project.host.root, &directory.join("project"))?,
            git: survey.outside_git_dir().map(|it| View::create(it, &directory.join("git"))).transpose()?,
            above: folders_above(&project.host.root).map(Path::to_owned).collect(),
            caches: Dir::create(&directory.join("caches"))?,
            changes: survey.listen(),
            ready: None,
            project: project.clone(),
            directory,
        })
    }

    /// The outer error means that the layers are in an unknown state, and must not be used again.
    pub fn command(
        &mut self,
        policy: &Policy,
        allowed: &Allowed,
        job: &Job<'_>,
        staged: &[Overlaid],
        cancel: &Cancel,
    ) -> io::Result<Result<Ran, Refusal>> {
        let (real, started) = (Dir::open(&self.view.root)?, SystemTime::now());
        let findings = self.project.survey().refresh()?;
        let changes = std::mem::take(&mut *locked(&self.changes));
        let outdated = self.view.catch_up(&real, Ignored::new(&real, &findings.repositories), &changes)?;
        if self.show(&real, &findings.veil, job, staged)? || outdated {
            self.drop_built()?;
        }
        let Run { ended, sandbox, plan } = match self.run(job, &findings.veil, cancel)? {
            Ok(run) => run,
            Err(refusal) => return Ok(Err(refusal)),
        };
        self.view.ended = SystemTime::now();
        if ended.ending == Ending::DiskFull {
            self.caches.clear("".as_ref())?;
            self.drop_built()?;
            return Ok(Ok(Harvest::default().into_ran(ended)));
        }
        let Findings { repositories, .. } = findings;
        self.project.survey().refresh()?;
        let (View { fill, upper, .. }, ignored) = (&self.view, Ignored::new(&real, &repositories));
        let meanwhile = &locked(&self.changes).clone();
        let mut harvest =
            Field { policy, command: allowed, real: &real, fill, upper, ignored, started, meanwhile }.harvest();
        // A build that was cut short leaves half-written files, which look up to date.
        let finished = matches!(ended.ending, Ending::Exited(_));
        if harvest.undeclared.is_empty() && harvest.refused.is_empty() && finished {
            self.view.settle(&real, &harvest)?;
        } else {
            harvest.outputs.clear();
            self.drop_built()?;
        }
        self.git.iter().try_for_each(|git| git.upper.clear("".as_ref()))?;
        self.ready = self.project.yard.replace(sandbox, plan);
        Ok(Ok(harvest.into_ran(ended)))
    }

    /// Errors are as for [`Self::command`].
    pub fn gate(
        &mut self,
        job: &Job<'_>,
        path: &RelPath,
        content: &[u8],
        cancel: &Cancel,
    ) -> io::Result<Result<Ended, Refusal>> {
        let (real, veil) = (Dir::open(&self.view.root)?, self.project.survey().refresh()?.veil);
        self.show(&real, &veil, job, &[])?;
        let mode = if real.status(path.as_ref()).is_some_and(|it| it.executable()) { 0o755 } else { 0o644 };
        Dir::create(&self.candidates())?.write_new(path.split().1.as_ref(), content, mode, SystemTime::now())?;
        let run = self.run(job, &veil, cancel)?;
        // One gate leaves nothing for the next.
        for (name, _) in self.caches.list("".as_ref())? {
            if Path::new(&name).extension().is_none_or(|end| end != "work") {
                self.caches.clear(name.as_ref())?;
            }
        }
        Ok(run.map(|Run { ended, sandbox, plan }| {
            self.ready = self.project.yard.replace(sandbox, plan);
            ended
        }))
    }

    fn candidates(&self) -> PathBuf {
        self.caches.path().join("candidate")
    }

    fn show(&mut self, real: &Dir, veil: &Veil, job: &Job<'_>, staged: &[Overlaid]) -> io::Result<bool> {
        let opened = job.opened();
        if let Some(git) = &mut self.git {
            git.show(&Dir::open(&git.root)?, veil, &opened, &[])?;
        }
        self.view.show(real, veil, &opened, staged)
    }

    /// Drops all that may have been built from the project's files. Downloaded packages stay.
    fn drop_built(&mut self) -> io::Result<()> {
        // It has mount points in the cache directory.
        self.drop_ready();
        self.caches
            .remove(OTHER_CACHES.as_ref())
            .and_then(|()| super::dir::make_private(&self.caches.path().join(OTHER_CACHES)))?;
        [&self.view].into_iter().chain(&self.git).try_for_each(|view| view.upper.clear("".as_ref()))
    }

    fn drop_ready(&mut self) {
        drop(self.ready.take().and_then(|ready| ready.sandbox.claim()));
    }

    fn plan(&self, job: &Job<'_>) -> io::Result<(Plan, Program)> {
        let mut planner = Planner::new(job.site, self.project.yard.base(job.site));
        planner.add_toolchains(&job.path, job.env.unwrap_or(&BTreeMap::new()), &Caches(self.caches.path()))?;
        self.above.iter().for_each(|folder| planner.show_git_files(folder));
        job.add_to(&mut planner).map_err(io::Error::other)?;
        for view in [&self.view].into_iter().chain(&self.git) {
            job.site.check_clear_of_private(&view.root).map_err(io::Error::other)?;
            planner.mount(view.root.clone(), view.mount(job.agent.is_some()));
        }
        if job.agent.is_none() {
            planner.mount(CANDIDATES.into(), Mount::Writable(self.candidates()));
        }
        let (plan, env) = planner.finish();
        Ok((plan, job.program(env)))
    }

    /// When this returns, every process of the job has ended.
    fn run(&mut self, job: &Job<'_>, veil: &Veil, cancel: &Cancel) -> io::Result<Result<Run, Refusal>> {
        let (plan, program) = self.plan(job)?;
        let ready =
            self.ready.take().and_then(|ready| ready.sandbox.claim().filter(|_| !job.network && ready.plan == plan));
        let yard = &self.project.yard;
        let steps = || {
            let mut sandbox = ready.map_or_else(|| yard.build(&plan.mounts, job.network), Ok).map_err(refusal_for)?;
            let mut ended = supervise::run(&mut sandbox, program, job.stdin, job.time, &self.directory, cancel)?;
            let shows = &|path: &Path| plan::shows([&plan.mounts, yard.base(job.site)], path);
            ended.hint = Setting { site: job.site, veil, shows, network: job.network, agent: job.agent }.hint(&ended);
            Ok((ended, sandbox))
        };
        Ok(steps().map(|(ended, sandbox)| Run { ended, sandbox, plan }))
    }
}

impl Harvest {
    fn into_ran(self, ended: Ended) -> Ran {
        let outputs = self.outputs.into_iter().map(|(output, _)| output).collect();
        Ran { ended, outputs, undeclared: self.undeclared, refused: self.refused }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.drop_ready();
        self.project.discard(self.directory.file_name().unwrap_or_default());
    }
}
