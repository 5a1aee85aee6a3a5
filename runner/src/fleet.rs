//! The set of projects being served, kept equal to the set of enrolments.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use wire::status::{ProjectStatus, State};
use wire::{Enrolment, ProjectId};

use crate::project::{Mailbox, Message, Post, Project, Shared};

/// How long one project may keep a report on all of them waiting.
const PATIENCE: Duration = Duration::from_secs(3);

struct Member {
    post: Post,
    thread: JoinHandle<()>,
    leaving: bool,
}

pub struct Fleet {
    shared: Arc<Shared>,
    members: Mutex<BTreeMap<ProjectId, Member>>,
}

impl Fleet {
    pub fn new(shared: Shared) -> Self {
        Self { shared: shared.into(), members: Mutex::default() }
    }

    fn members(&self) -> MutexGuard<'_, BTreeMap<ProjectId, Member>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts the projects that are enrolled and stops those that no longer are. Says whether one is still stopping.
    pub fn reconcile(&self) -> bool {
        let enrolled: Vec<_> =
            Enrolment::files(&self.shared.places).iter().filter_map(|file| ProjectId::of_file(file)).collect();
        let mut members = self.members();
        members.retain(|_, member| !member.thread.is_finished());
        for (_, member) in members.iter_mut().filter(|(id, member)| !member.leaving && !enrolled.contains(id)) {
            member.leaving = true;
            member.post.send(Message::Stop);
        }
        for id in enrolled {
            if let Entry::Vacant(place) = members.entry(id) {
                match self.start(place.key()) {
                    Ok(member) => _ = place.insert(member),
                    Err(error) => tracing::error!("{} cannot be started: {error}", place.key()),
                }
            }
        }
        self.shared
            .journal
            .states
            .send_if_modified(|states| states.extract_if(.., |id, _| !members.contains_key(id)).count() > 0);
        members.values().any(|member| member.leaving)
    }

    fn start(&self, id: &ProjectId) -> std::io::Result<Member> {
        let (shared, id, mailbox) = (self.shared.clone(), id.clone(), Mailbox::new()?);
        let post = mailbox.post.clone();
        let thread =
            std::thread::Builder::new().name("project".into()).spawn(|| Project::new(shared, id, mailbox).run())?;
        Ok(Member { post, thread, leaving: false })
    }

    /// Has one project, or all, look at the operator's files and report.
    pub async fn report(&self, only: Option<&str>, audit: Option<u64>) -> Vec<ProjectStatus> {
        self.reconcile();
        let ask = |(id, member): (&ProjectId, &Member)| {
            let (reply, answer) = oneshot::channel();
            member.post.send(Message::Status { audit, reply });
            (id.clone(), answer)
        };
        let wanted =
            |(id, member): &(&ProjectId, &Member)| !member.leaving && only.is_none_or(|only| only == id.as_str());
        let asked: Vec<_> = self.members().iter().filter(wanted).map(ask).collect();
        let (deadline, mut statuses) = (Instant::now() + PATIENCE, Vec::new());
        for (id, answer) in asked {
            let status = timeout_at(deadline, answer).await.ok().and_then(Result::ok);
            statuses.push(status.unwrap_or_else(|| self.busy(id)));
        }
        statuses
    }

    fn busy(&self, id: ProjectId) -> ProjectStatus {
        let enrolment = Enrolment::load_file(&self.shared.places, &self.shared.places.enrolment(&id)).ok().flatten();
        let reason = Some(
            "it did not report in time; look at its disk, and at `journalctl --user-unit agentteams-runner`".into(),
        );
        ProjectStatus {
            id,
            root: enrolment.map_or_else(PathBuf::new, |it| it.root),
            state: State::Busy,
            reason,
            activity: None,
        }
    }

    pub fn stop(&self) {
        let members = std::mem::take(&mut *self.members());
        members.values().for_each(|member| member.post.send(Message::Stop));
        members.into_values().for_each(|member| drop(member.thread.join()));
    }
}
