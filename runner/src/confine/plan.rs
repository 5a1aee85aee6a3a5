//! Which parts of the host a sandbox shows.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use policy::Site;
use policy::path::is_credential_name;
use sandbox::{Mount, Mounts};

use super::dir::Status;

const SYSTEM: [&str; 12] = [
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/sys/devices/system/cpu",
    "/sys/kernel/mm/transparent_hugepage",
];
/// Only root could read these, and the runner may be root in a container.
const SYSTEM_SECRETS: [&str; 8] = [
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssh",
    "/etc/ssl/private",
    "/etc/pki/tls/private",
    "/etc/credstore",
];
/// Credential files of toolchains, beyond the names that are hidden in a project.
const TOOLCHAIN_SECRETS: [&str; 4] = ["credentials.toml", ".condarc", "etc/npmrc", "pip.conf"];

const TEMPORARY: [&str; 4] = ["/tmp", "/var/tmp", "/dev/shm", "/run"];
/// Each temporary directory, and the home, may hold this much.
pub const SCRATCH: Mount = Mount::Temporary { bytes: 2 << 30 };

/// Mounts, with the inode that each had behind it. A sandbox that was built from an equal plan is as good as new.
#[derive(Clone, Default, PartialEq)]
pub struct Plan {
    pub mounts: Mounts,
    inodes: BTreeMap<PathBuf, u64>,
}

pub struct Planner<'a> {
    pub site: &'a Site,
    /// What is mounted before this plan's mounts.
    base: &'a Mounts,
    plan: Plan,
    pub env: BTreeMap<String, OsString>,
}

/// What every sandbox of this user starts with.
pub fn base(site: &Site) -> Mounts {
    let nothing = Mounts::new();
    let mut planner = Planner::new(site, &nothing);
    for directory in SYSTEM {
        let real = planner.resolve(directory.as_ref());
        if real.is_dir() && !planner.shows(&real) {
            planner.mount(real, Mount::ReadOnly);
        }
    }
    planner.mount("/dev".into(), Mount::Devices);
    planner.mount("/proc".into(), Mount::Proc);
    TEMPORARY.iter().for_each(|directory| planner.mount(directory.into(), SCRATCH));
    if site.home.parent().is_some() {
        planner.mount(site.home.clone(), SCRATCH);
    }
    let for_root = SYSTEM_SECRETS.iter().map(PathBuf::from).filter(|_| rustix::process::geteuid().is_root());
    for_root.chain(site.private.iter().cloned()).for_each(|secret| planner.hide(secret));
    planner.hide_credentials("/usr/local".as_ref());
    planner.finish().0.mounts
}

/// Whether the mount nearest above the path shows the host's files.
pub fn shows(layers: [&Mounts; 2], path: &Path) -> bool {
    let nearest = path.ancestors().find_map(|above| layers.iter().find_map(|mounts| mounts.get(above)));
    matches!(nearest, Some(Mount::ReadOnly | Mount::Sealed))
}

impl<'a> Planner<'a> {
    pub fn new(site: &'a Site, base: &'a Mounts) -> Self {
        Self { site, base, plan: Plan::default(), env: BTreeMap::new() }
    }

    pub fn shows(&self, path: &Path) -> bool {
        shows([&self.plan.mounts, self.base], path)
    }

    pub fn mount(&mut self, at: PathBuf, mount: Mount) {
        if matches!(mount, Mount::ReadOnly | Mount::Sealed | Mount::Hidden | Mount::Overlay { .. }) {
            self.plan.inodes.extend(Status::of(&at).map(|status| (at.clone(), status.inode)));
        }
        self.plan.mounts.insert(at, mount);
    }

    /// The real path, whose end need not exist. The links on the way to it are put in the sandbox too.
    pub fn resolve(&mut self, path: &Path) -> PathBuf {
        // Most paths are in the home, whose own path is real.
        let (real, rest) =
            path.strip_prefix(&self.site.home).map_or((Path::new("/"), path), |rest| (&self.site.home, rest));
        let (mut real, mut rest, mut links) = (real.to_owned(), rest.to_owned(), 0);
        loop {
            let mut components = rest.components();
            let Some(next) = components.next() else { return real };
            let mut after = components.as_path().to_owned();
            match next {
                Component::RootDir => real = "/".into(),
                Component::ParentDir => drop(real.pop()),
                Component::Normal(name) => real.push(name),
                _ => {}
            }
            if matches!(next, Component::Normal(_))
                && links < 40
                && let Ok(target) = fs::read_link(&real)
            {
                if !self.shows(&real) && !real.starts_with(&self.site.root) {
                    self.plan.mounts.insert(real.clone(), Mount::Link(target.clone()));
                }
                (after, links) = (target.join(after), links + 1);
                real.pop();
            }
            rest = after;
        }
    }

    /// Whether a real path may be shown though no one named it: it is apart from the project and the runner's files.
    pub fn is_harmless(&self, real: &Path) -> bool {
        let Site { root, home, .. } = self.site;
        let own = TEMPORARY.iter().chain(&["/dev", "/proc"]).map(Path::new).chain([&**root, home]);
        !real.starts_with(root)
            && !own.into_iter().any(|it| it.starts_with(real))
            && self.site.check_clear_of_private(real).is_ok()
    }

    /// Shows a part of a toolchain, if it exists, without the credential files at its top.
    pub fn show_tool(&mut self, path: &Path) {
        if !path.exists() {
            return;
        }
        let real = self.resolve(path);
        if !self.shows(&real) && self.is_harmless(&real) {
            self.mount(real.clone(), Mount::Sealed);
            self.hide_credentials(&real);
        }
    }

    /// Shows what git needs of a folder of the repository above the project.
    pub fn show_git_files(&mut self, folder: &Path) {
        // The project is a mount of its own, at whose edge git would stop looking.
        self.env.insert("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into());
        for file in [".git", ".gitignore", ".gitattributes"].map(|name| folder.join(name)) {
            if file.symlink_metadata().is_ok_and(|it| it.is_file()) {
                self.show_tool(&file);
            }
        }
    }

    pub fn hide_credentials(&mut self, directory: &Path) {
        let names = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let named = names.filter(|name| is_credential_name(&name.to_string_lossy()));
        named.chain(TOOLCHAIN_SECRETS.map(OsString::from)).for_each(|name| self.hide(directory.join(name)));
    }

    /// Hides what would otherwise be shown.
    pub fn hide(&mut self, path: PathBuf) {
        if path.exists() && self.shows(&path) && path.canonicalize().is_ok_and(|real| real == path) {
            self.mount(path, Mount::Hidden);
        }
    }

    pub fn finish(mut self) -> (Plan, BTreeMap<String, OsString>) {
        // No mount point can be made in a directory of the host, or in one that is hidden.
        let mounts = &self.plan.mounts;
        let impossible = |at: &&PathBuf| {
            at.ancestors().skip(1).any(|above| mounts.get(above) == Some(&Mount::Hidden))
                || (at.parent().is_some_and(|parent| self.shows(parent)) && at.symlink_metadata().is_err())
        };
        for at in mounts.keys().filter(impossible).cloned().collect::<Vec<_>>() {
            self.plan.mounts.remove(&at);
        }
        (self.plan, self.env)
    }
}
