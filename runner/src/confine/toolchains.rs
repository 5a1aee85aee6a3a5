//! Finds the operator's toolchains and package caches, so that they work with no setting in the brief.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use policy::redact;
use sandbox::{Mount, Upper};

use super::dir::make_private;
use super::plan::{Planner, SCRATCH};

/// Where version managers install, below a home. They hold programs and libraries only.
const HOMES: [&str; 22] = [
    ".pyenv",
    ".nvm",
    ".nodenv",
    ".volta",
    ".fnm",
    ".bun",
    ".rbenv",
    ".goenv",
    ".asdf",
    ".tool-versions",
    ".sdkman",
    ".ghcup",
    ".conda/envs",
    ".local/lib",
    ".local/pipx/venvs",
    ".local/share/pipx/venvs",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".local/share/fnm",
    ".local/share/mise/installs",
    ".linuxbrew",
    ".rustup",
];

/// Each directory in these is an installation, which may have credential files though it is not on PATH.
const VERSIONS: [&str; 7] = [
    ".nvm/versions/node",
    ".nodenv/versions",
    ".pyenv/versions",
    ".volta/tools/image/node",
    ".asdf/installs/nodejs",
    ".local/share/mise/installs/node",
    ".conda/envs",
];

/// Every sandbox starts with these.
const SYSTEM_PREFIXES: [&str; 2] = ["/usr", "/usr/local"];

/// One of these beside a `bin` directory marks its parent as one whole installation.
const INSTALLATION_MARKS: [&str; 5] = ["pkg/tool", "pyvenv.cfg", "conda-meta", "lib/jvm.cfg", "lib/rustlib"];
/// Without such a mark, only these come with it.
const BESIDE_BIN: [&str; 4] = ["lib", "lib64", "libexec", "include"];

/// Downloaded packages, below the home. A dispatch starts with the operator's and adds to its own copy.
const PACKAGE_CACHES: [&str; 7] = [
    ".npm/_cacache",
    ".cache/uv",
    ".cache/pip",
    "go/pkg/mod",
    ".m2/repository",
    ".gradle/caches",
    ".local/share/pnpm/store",
];
/// Keyed by content, so never stale. The operator's holds the results of other projects, so a dispatch starts empty.
const GO_BUILD_CACHE: &str = ".cache/go-build";
/// The layer that is mounted on `~/.cache`. What is in it may have been built from staged files.
pub const OTHER_CACHES: &str = "cache";

const PASSED_ON: [&str; 9] =
    ["LANG", "LC_ALL", "LC_CTYPE", "LC_MESSAGES", "TZ", "USER", "LOGNAME", "JAVA_HOME", "RUSTUP_TOOLCHAIN"];
/// Without the network, these use what they have instead of retrying for minutes.
const OFFLINE: [&str; 3] = ["CARGO_NET_OFFLINE", "UV_OFFLINE", "npm_config_offline"];

/// Where a workspace keeps its copies of caches.
pub struct Caches<'a>(pub &'a Path);

impl Planner<'_> {
    /// `path` holds the directories of the operator's PATH, and `own_env` the brief's variables.
    pub fn add_toolchains(
        &mut self,
        path: &[PathBuf],
        own_env: &BTreeMap<String, String>,
        caches: &Caches<'_>,
    ) -> io::Result<()> {
        let home = &self.site.home;
        let passed = PASSED_ON.iter().filter_map(|name| Some((name.to_string(), std::env::var_os(name)?)));
        self.env.insert("LANG".into(), "C.UTF-8".into());
        self.env.extend(passed);
        self.env.insert("HOME".into(), home.into());
        self.env.insert("PATH".into(), std::env::join_paths(path).unwrap_or_default());
        // Its cache and the project are different mounts, so it would warn that it cannot link.
        self.env.insert("UV_LINK_MODE".into(), "copy".into());
        self.add_rust(path, own_env, caches)?;
        HOMES.iter().for_each(|known| self.show_tool(&home.join(known)));
        for versions in VERSIONS.map(|it| home.join(it)) {
            if self.shows(&versions) {
                entries(&versions).for_each(|version| self.hide_credentials(&version.path()));
            }
        }
        for directory in path {
            if self.show_programs(directory) {
                self.show_links(directory);
            }
        }
        self.add_cache(&home.join(".cache"), caches.0.join(OTHER_CACHES), false)?;
        self.add_cache(&home.join(GO_BUILD_CACHE), caches.0.join("go-build"), false)?;
        PACKAGE_CACHES
            .iter()
            .try_for_each(|it| self.add_cache(&home.join(it), caches.0.join(it.replace('/', "-")), true))
    }

    pub fn go_offline(&mut self) {
        self.env.extend(OFFLINE.map(|name| (name.into(), "true".into())));
    }

    /// Shows a directory of programs, and what they need around it. False for the system's, which need nothing.
    fn show_programs(&mut self, directory: &Path) -> bool {
        let is_system = |it: &Path| it.parent().is_some_and(|prefix| SYSTEM_PREFIXES.map(Path::new).contains(&prefix));
        if is_system(directory) || !directory.exists() || is_system(&self.resolve(directory)) {
            return false;
        }
        if let Some(known) = directory.ancestors().find(|above| HOMES.iter().any(|home| above.ends_with(home))) {
            self.show_tool(known);
        }
        if let Some(prefix) = directory.parent().filter(|it| directory.ends_with("bin") && *it != self.site.home) {
            if INSTALLATION_MARKS.iter().any(|mark| prefix.join(mark).exists()) {
                self.show_tool(prefix);
            }
            BESIDE_BIN.iter().for_each(|name| self.show_tool(&prefix.join(name)));
            if let Ok(share) = prefix.join("share").canonicalize()
                && !self.holds_user_data(&share)
            {
                self.show_tool(&prefix.join("share"));
            }
            let real = self.resolve(prefix);
            self.hide_credentials(&real);
        }
        self.show_tool(directory);
        true
    }

    /// Every application keeps its data, keyrings included, in `~/.local/share`.
    fn holds_user_data(&self, real: &Path) -> bool {
        let homes = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).into_iter();
        let mut homes = homes.chain([self.site.home.join(".local/share")]).filter_map(|it| it.canonicalize().ok());
        real.ends_with(".local/share") || homes.any(|it| it.starts_with(real))
    }

    /// Any process may start a program on PATH, so each link there has to lead somewhere.
    fn show_links(&mut self, directory: &Path) {
        for link in entries(directory).filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let link = link.path();
            let Ok(target) = link.read_link() else { continue };
            let is_beside = target.components().count() == 1;
            if !is_beside && !self.shows(&target) {
                self.show_program(&link, true);
            }
        }
    }

    /// Shows what a program's links lead to, and the interpreter of the virtual environment that it may be in.
    pub fn add_program(&mut self, program: &Path) {
        for path in [program, &program.with_file_name("python")] {
            // A link in the project is not the operator's word, so it opens no stray file.
            self.show_program(path, !program.starts_with(&self.site.root));
        }
    }

    fn show_program(&mut self, path: &Path, anywhere: bool) {
        if !wire::program::is_executable(path) {
            return;
        }
        let real = self.resolve(path);
        if let Some(directory) = real.parent().filter(|it| it.ends_with("bin") && !self.shows(it)) {
            self.show_programs(directory);
        }
        if anywhere {
            self.show_tool(&real);
        }
    }

    /// A service does not have the variables of the operator's shell, so PATH also says where these homes are.
    fn add_rust(
        &mut self,
        path: &[PathBuf],
        own_env: &BTreeMap<String, String>,
        caches: &Caches<'_>,
    ) -> io::Result<()> {
        let is_cargo_home = |it: &&Path| it.ends_with(".cargo") || it.ends_with("cargo");
        let on_path = path.iter().filter_map(|bin| bin.parent()).find(is_cargo_home);
        let find = |variable: &str, name: &str| {
            let set = own_env.get(variable).map(OsString::from).or_else(|| std::env::var_os(variable));
            let usual = self.site.home.join(format!(".{name}"));
            let beside = on_path
                .into_iter()
                .flat_map(|it| [format!(".{name}"), name.into()].map(|name| it.with_file_name(name)));
            let found = || [usual.clone()].into_iter().chain(beside).find(|it| it.is_dir());
            set.map(PathBuf::from).filter(|it| it.is_absolute()).or_else(found).unwrap_or(usual)
        };
        let (cargo, rustup) = (find("CARGO_HOME", "cargo"), find("RUSTUP_HOME", "rustup"));
        self.show_tool(&rustup);
        let real = self.resolve(&cargo);
        self.env.extend([("CARGO_HOME".into(), cargo.into()), ("RUSTUP_HOME".into(), rustup.into())]);
        if !self.is_harmless(&real) {
            return Ok(());
        }
        // Cargo takes locks at the top of its home, where its credentials also are.
        if !real.starts_with(&self.site.home) {
            self.mount(real.clone(), SCRATCH);
        }
        self.show_tool(&real.join("bin"));
        for file in ["config.toml", "config"].map(|name| real.join(name)) {
            if let Some(text) = std::fs::read_to_string(&file).ok().and_then(|text| redact::cargo_config(&text)) {
                self.mount(file, Mount::Text(text));
            }
        }
        ["registry", "git"]
            .iter()
            .try_for_each(|it| self.add_cache(&real.join(it), caches.0.join(format!("cargo-{it}")), true))
    }

    fn add_cache(&mut self, path: &Path, own: PathBuf, over_real: bool) -> io::Result<()> {
        let at = self.resolve(path);
        if !self.is_harmless(&at) {
            return Ok(());
        }
        if !own.exists() {
            make_private(&own)?;
        }
        let mount = if over_real && at.is_dir() {
            let upper = Upper { work: own.with_added_extension("work"), changes: own };
            if !upper.work.exists() {
                make_private(&upper.work)?;
            }
            Mount::Overlay { lower: vec![at.clone()], upper: Some(upper) }
        } else {
            Mount::Writable(own)
        };
        self.mount(at, mount);
        Ok(())
    }
}

fn entries(directory: &Path) -> impl Iterator<Item = std::fs::DirEntry> {
    std::fs::read_dir(directory).into_iter().flatten().flatten()
}
