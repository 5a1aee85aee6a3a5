//! Builds a real sandbox, and works out from how that fails what the host must change.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use sandbox::{ABI_NEEDED, ABI_SCOPES, Mount, Problem, Program, Sandbox, Spec, Upper};

use super::{Finding, Subject};

/// Kernel settings that forbid user namespaces, each with its bad and a good value.
const SWITCHES: [(&str, &str, &str); 4] = [
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
    ("user.max_mnt_namespaces", "0", "15000"),
    ("user.max_net_namespaces", "0", "15000"),
];
const APPARMOR_SWITCH: &str = "kernel.apparmor_restrict_unprivileged_userns";
const APPARMOR_PROFILE: &str = include_str!("../../../packaging/agentteams-sandbox.apparmor");

/// Why this host cannot build a sandbox, with the fix.
pub fn sandbox_problem() -> Option<String> {
    try_sandbox(&std::env::temp_dir(), None).err().map(|problem| explain(&problem).to_string())
}

pub fn sandbox(subject: &Subject) -> Vec<Finding> {
    // An overlay's upper layer works on some file systems only, so the trial goes where the real ones do.
    let state = subject.places.home.join(wire::places::STATE);
    let disk = state.ancestors().find(|it| it.is_dir()).unwrap_or(&state);
    let project = matches!(subject.enrolment, Ok(Some(_))).then_some(&*subject.root);
    vec![match try_sandbox(disk, project) {
        Ok(()) => Finding::good("sandbox", "built one: user namespaces, overlay, fresh /proc, Landlock, seccomp"),
        Err(problem) => explain(&problem),
    }]
}

pub fn landlock(subject: &Subject) -> Vec<Finding> {
    let found = sandbox::landlock_abi();
    let policy = subject.enrolment.iter().flatten().find_map(|it| it.approved(&subject.places).ok());
    let mut entries = policy.iter().flat_map(|it| it.brief().agent_policies.values()).flat_map(|it| &it.commands);
    let lack = format!("Landlock ABI {found}: entries with \"network\": true and `launch` need ABI {ABI_SCOPES}");
    let fix = "use Linux 6.12 or later";
    match found {
        // The sandbox check has said so.
        _ if found < ABI_NEEDED => vec![],
        ABI_SCOPES.. => vec![Finding::good("landlock", format!("Landlock ABI {found}"))],
        _ if entries.any(|entry| entry.network) => vec![Finding::fault("landlock", lack, fix)],
        _ => vec![Finding::advice("landlock", lack, fix)],
    }
}

fn try_sandbox(disk: &Path, project: Option<&Path>) -> Result<(), Problem> {
    let prepare = || {
        let scratch = tempfile::Builder::new().prefix(".agentteams-doctor-").tempdir_in(disk.canonicalize()?)?;
        ["lower", "upper", "work"].iter().try_for_each(|name| fs::create_dir(scratch.path().join(name)))?;
        std::io::Result::Ok((scratch, File::create("/dev/null")?, std::env::current_exe()?))
    };
    let step = format!("prepare a trial in {}", disk.display());
    let (scratch, nowhere, path) = prepare().map_err(|cause| Problem::Step { step, cause: cause.to_string() })?;
    let [lower, changes, work] = ["lower", "upper", "work"].map(|name| scratch.path().join(name));
    let lower = project.map_or(lower, Path::to_owned);
    let overlay = Mount::Overlay { lower: vec![lower.clone()], upper: Some(Upper { changes, work }) };
    let mounts = [("/", Mount::ReadOnly), ("/dev", Mount::Devices), ("/proc", Mount::Proc)];
    let spec = Spec { mounts: mounts.map(|(at, mount)| (at.into(), mount)).into(), ..Spec::default() };
    let sandbox = Sandbox::start(&spec)?;
    sandbox.seal(&[(lower.clone(), overlay)].into())?;
    let program = Program { path, args: vec!["--version".into()], cwd: lower, ..Program::default() };
    sandbox.run(&program, None, [nowhere.as_fd(); 2])?;
    match sandbox.wait()? {
        0 => Ok(()),
        status => Err(Problem::Program { path: program.path, cause: format!("it exited with {status}") }),
    }
}

fn setting(name: &str) -> Option<String> {
    Some(fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/"))).ok()?.trim().into())
}

fn explain(problem: &Problem) -> Finding {
    let (name, fix) = match problem {
        Problem::Launcher { .. } => (
            "launcher",
            "install all four programs into one directory: cargo install --locked agentteams-runner".into(),
        ),
        Problem::Namespaces(_) => namespace_fix(),
        Problem::Landlock { found: 0, .. } => {
            let active = fs::read_to_string("/sys/kernel/security/lsm").unwrap_or_else(|_| "yama,apparmor".into());
            (
                "landlock",
                format!("use Linux 6.2 or later, and boot it with the parameter lsm=landlock,{}", active.trim()),
            )
        }
        Problem::Landlock { .. } => ("landlock", "use Linux 6.2 or later".into()),
        Problem::Proc(_) => (
            "proc",
            "start this container with --security-opt systempaths=unconfined (Docker) or --security-opt unmask=ALL \
             (Podman); in a systemd unit, remove ProtectKernelTunables and ProtectKernelLogs"
                .into(),
        ),
        Problem::Overlay { at, .. } => ("overlay", overlay_fix(at)),
        _ => ("sandbox", "correct that, and run doctor again".into()),
    };
    Finding::fault(name, problem, fix)
}

fn namespace_fix() -> (&'static str, String) {
    if let Some((name, _, good)) = SWITCHES.iter().find(|(name, bad, _)| setting(name).as_deref() == Some(bad)) {
        let keep = format!("echo {name}={good} | sudo tee -a /etc/sysctl.d/60-agentteams.conf");
        return ("user namespaces", format!("sudo sysctl -w {name}={good} && {keep}"));
    }
    if setting(APPARMOR_SWITCH).as_deref() == Some("1") {
        let launcher = std::env::current_exe().unwrap_or_default().with_file_name("agentteams-sandbox");
        let rules = APPARMOR_PROFILE.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
        let profile = rules.collect::<Vec<_>>().join(" ");
        let profile = profile.replace("/usr/bin/agentteams-sandbox", &launcher.to_string_lossy());
        let file = "/etc/apparmor.d/agentteams-sandbox";
        return ("apparmor", format!("echo '{profile}' | sudo tee {file}\nsudo apparmor_parser -r {file}"));
    }
    let fix = "run this outside any agent sandbox or chroot; start a container with \
               --security-opt seccomp=unconfined --security-opt apparmor=unconfined";
    ("user namespaces", fix.into())
}

fn overlay_fix(at: &Path) -> String {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let mut points =
        mounts.lines().filter_map(|line| line.split(' ').nth(1)).map(|it| PathBuf::from(it.replace("\\040", " ")));
    if let Some(inner) = points.find(|point| point.starts_with(at) && point != at) {
        format!(
            "an overlay cannot hold a mount point: sudo umount '{}', or mount it outside the project",
            inner.display()
        )
    } else if !fs::read_to_string("/proc/filesystems").is_ok_and(|known| known.contains("overlay")) {
        "sudo modprobe overlay".into()
    } else {
        format!(
            "put ~/{} on ext4, XFS or Btrfs (in a container: on a volume), not on overlayfs or NFS",
            wire::places::STATE
        )
    }
}
