//! The .deb, installed by dpkg into a copy-on-write view of this host.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::support::{Ran, World, around_user_manager, assert_has, run, skip};
use crate::{PROFILE, PROGRAMS, SCRATCH, SOURCES, builder, job, take_turn};

const SHIPPED_PROFILE: &str = "/usr/share/agentteams-runner/agentteams-sandbox.apparmor";
const ACTIVE_PROFILE: &str = "/etc/apparmor.d/agentteams-sandbox";

/// The last line keeps the package from loading its profile into the real kernel.
const MOUNTS: &str = r#"
    mount -t tmpfs none "$1"
    for top in /usr /etc /var/lib/dpkg; do
        mkdir -p "$1/upper$top" "$1/work$top"
        mount -t overlay -o "lowerdir=$top,upperdir=$1/upper$top,workdir=$1/work$top" none $top
    done
    rm -f /usr/bin/aa-enabled /usr/sbin/aa-enabled
"#;

/// A mount namespace in which nothing that dpkg writes reaches the host.
struct View {
    holder: Child,
    option: String,
    _layers: tempfile::TempDir,
}

impl View {
    fn new() -> Self {
        let (layers, mut unshare) = (tempfile::tempdir().unwrap(), Command::new("unshare"));
        unshare.args(["--mount", "--propagation=private", "sh", "-ec", &format!("{MOUNTS}echo ready; exec cat"), "sh"]);
        let mut holder = unshare.arg(layers.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert_eq!(said.transpose().unwrap().as_deref(), Some("ready"));
        Self { option: format!("--mount=/proc/{}/ns/mnt", holder.id()), holder, _layers: layers }
    }

    fn run(&self, argv: &[&str]) -> Ran {
        let mut nsenter = Command::new("nsenter");
        nsenter.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").arg(&self.option);
        run(nsenter.args(argv), b"")
    }

    /// Other packages' triggers and the log would write outside the view.
    fn dpkg(&self, action: &str, package: &str) -> String {
        self.run(&["dpkg", "--no-triggers", "--log=/dev/null", "--path-include=/*", action, package]).ok()
    }

    fn has(&self, path: &str) -> bool {
        self.run(&["test", "-e", path]).code == 0
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.holder.wait();
    }
}

#[test]
fn from_the_deb() {
    around_user_manager(
        |session| {
            if !rustix::process::getuid().is_root() {
                return skip("dpkg needs root");
            }
            let (_turn, deb) = (take_turn(), format!("{SCRATCH}/agentteams-runner.deb"));
            let mut build = builder(&format!("{SOURCES}/packaging/build-deb"));
            run(build.env("PROFILE", PROFILE).args(["--fast", "--output", &deb]), b"").ok();

            let view = View::new();
            view.dpkg("--install", &deb);
            let files = view.dpkg("--listfiles", "agentteams-runner");
            let mut programs: Vec<_> = files.lines().filter_map(|file| file.strip_prefix("/usr/bin/")).collect();
            programs.sort();
            assert_eq!(programs, PROGRAMS);
            assert_has(&files, "/usr/share/dbus-1/interfaces/dev.agentteams.Runner1.xml");
            session(&["nsenter", &view.option], &["env", "AGENTTEAMS_TEST_BIN=/usr/bin"]);
            the_profile_parses(&view);
            the_profile_is_installed_only_for_apparmor_4(&view, &deb);

            view.dpkg("--purge", "agentteams-runner");
            assert!(!view.has("/usr/bin/agentteams-ctl") && !view.has(ACTIVE_PROFILE));
        },
        || {
            let world = job::main_job();
            let unit = world.run(&["systemctl", "--user", "show", "--property=FragmentPath", "agentteams-runner"]);
            assert_has(unit.ok(), "/lib/systemd/user/agentteams-runner.service");
            every_command_has_a_man_page(&world);
            each_shell_completes(&world);
            job::uninstall(&world);
        },
    );
}

fn every_command_has_a_man_page(world: &World) {
    let page = |section, name: &str| world.run(&["env", "MANWIDTH=200", "man", section, name]).ok();
    let help = world.ctl(&["--help"]).ok();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.strip_prefix("  "));
    let commands: Vec<_> = listed.filter_map(|line| line.split(' ').next()).filter(|it| *it != "help").collect();
    assert!(commands.contains(&"uninstall"));
    commands.iter().for_each(|command| assert_has(page("1", &format!("agentteams-ctl-{command}")), "--project"));
    assert_has(page("1", "agentteams-ctl"), "agentteams-ctl-init(1)");
    assert_has(page("1", "agentteams-ctl-staged-show"), "--dispatch");
    assert_has(page("1", "agentteams-mcp"), "--tools");
    assert_has(page("8", "agentteams-runner"), "EXIT STATUS");
    assert_has(page("8", "agentteams-sandbox"), "EXIT STATUS");
}

fn each_shell_completes(world: &World) {
    let bash = "source /usr/share/bash-completion/completions/agentteams-ctl
                COMP_WORDS=(agentteams-ctl unin) COMP_CWORD=1
                $(complete -p agentteams-ctl | grep -o ' _[^ ]*') agentteams-ctl unin agentteams-ctl
                echo $COMPREPLY";
    assert_eq!(world.run(&["bash", "-c", bash]).ok(), "uninstall\n");
    assert_has(world.run(&["fish", "-c", "complete -C 'agentteams-ctl uninstall --dry'"]).ok(), "--dry-run");
    let zsh =
        "autoload compinit; compinit -D; zsh -n ${^fpath}/$_comps[agentteams-ctl](N) && echo $_comps[agentteams-ctl]";
    assert_eq!(world.run(&["zsh", "-c", zsh]).ok(), "_agentteams-ctl\n");
}

fn the_profile_parses(view: &View) {
    // AppArmor 3 knows neither the ABI nor the one rule, and can check only the rest.
    let unknown = if view.has("/etc/apparmor.d/abi/4.0") { "" } else { "/^abi <abi.4.0>,$/d; /^ *userns,$/d" };
    let parse = format!("sed '{unknown}' {SHIPPED_PROFILE} | apparmor_parser --skip-kernel-load --skip-cache --names");
    assert_eq!(view.run(&["sh", "-c", &parse]).ok(), "agentteams-sandbox\n");
}

fn the_profile_is_installed_only_for_apparmor_4(view: &View, deb: &str) {
    let abi = "/etc/apparmor.d/abi/4.0";
    view.run(&["rm", "-f", abi]).ok();
    assert_has(view.dpkg("--install", deb), "agentteams-ctl reload --all");
    assert!(!view.has(ACTIVE_PROFILE));
    view.run(&["touch", abi]).ok();
    view.dpkg("--install", deb);
    view.run(&["cmp", SHIPPED_PROFILE, ACTIVE_PROFILE]).ok();
}
