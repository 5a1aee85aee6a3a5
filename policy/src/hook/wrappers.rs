//! Programs that run another command, as a table.

use super::args::{Args, fits};

/// What a wrapper runs.
pub(super) enum Inner<'a> {
    Argv(&'a [String]),
    Script(String),
    /// A shell that reads standard input.
    Login,
}

/// Where a wrapper finds its command, after its own options.
#[derive(Clone, Copy)]
enum Form {
    /// The words after so many operands.
    Argv(usize),
    /// Those words, joined and given to a shell.
    Joined(usize),
    /// The first operand, as shell text.
    First,
    /// The words after one of these.
    After(&'static str),
    /// Only in an option.
    None,
}

struct Wrapper {
    /// The program and its subcommands, separated by spaces.
    call: &'static str,
    form: Form,
    /// Its options that take a value.
    valued: &'static str,
    /// Its options whose value is shell text.
    script: &'static str,
}

const fn row(call: &'static str, form: Form, valued: &'static str, script: &'static str) -> Wrapper {
    Wrapper { call, form, valued, script }
}

const CONTAINER: &str = "-e|--env|--env-file|-u|--user|-w|--workdir|-v|--volume|--mount|-p|--publish|--name|--network|\
    --net|--platform|--entrypoint|-f|--file|--project-name|--profile|-H|--context|-l|--label|-m|--memory|--cpus";
const PACKAGES: &str = "-p|--package|--with|--from|--python|--project|--directory|--extra|--group|--env-file|-n|--name|\
    --prefix|--filter|-C|-e|-c|--call";

#[rustfmt::skip]
const WRAPPERS: &[Wrapper] = &[
    row("command|builtin|nohup|setsid|busybox|toybox|unbuffer|chronic|noglob|caffeinate|shx|rtk|microk8s|k3s", Form::Argv(0), "", ""),
    row("env|cross-env", Form::Argv(0), "-u|--unset|-C|--chdir|-S|--split-string", "-S|--split-string"),
    row("exec", Form::Argv(0), "-a", ""),
    row("time", Form::Argv(0), "-f|--format|-o|--output", ""),
    row("nice|ionice", Form::Argv(0), "-n|--adjustment|-c|--class", ""),
    row("stdbuf|strace|ltrace", Form::Argv(0), "-i|-o|-e|-s|-p", ""),
    row("systemd-run|unshare|nsenter|fakeroot|proxychains|proxychains4|xvfb-run|dotenv", Form::Argv(0), "-p|--property|--unit|-t|--target|-e|-s", ""),
    row("timeout|gtimeout", Form::Argv(1), "-s|--signal|-k|--kill-after", ""),
    row("chroot|taskset|chrt", Form::Argv(1), "", ""),
    row("flock", Form::Argv(1), "-w|--timeout|-E|-c|--command", "-c|--command"),
    row("xargs", Form::Argv(0), "-I|-n|--max-args|-P|--max-procs|-L|-d|--delimiter|-a|--arg-file|-s|-E|-J", ""),
    row("eval", Form::Joined(0), "", ""),
    row("watch", Form::Joined(0), "-n|--interval", ""),
    row("parallel", Form::Joined(0), "-j|--jobs|-n|-N|-I|-a|-P|--colsep|--joblog", ""),
    row("ssh", Form::Joined(1), "-b|-c|-D|-E|-F|-i|-J|-L|-l|-m|-o|-p|-R|-S|-W", ""),
    row("sshpass", Form::Argv(0), "-p|-f", ""),
    row("trap", Form::First, "", ""),
    row("script|nix-shell", Form::None, "-c|--command|--run", "-c|--command|--run"),
    row("gcloud compute ssh", Form::None, "--command", "--command"),
    row("tmux new|new-session|new-window|split-window", Form::Joined(0), "-s|-n|-t|-c|-e|-x|-y|-L|-S|-l|-F", ""),
    row("nix develop|shell", Form::After("-c|--command"), "", ""),
    row("fd|fdfind", Form::After("-x|--exec|--exec-batch"), "", ""),
    row("npx|bunx|uvx|pnpx", Form::Argv(0), PACKAGES, "-c|--call"),
    row("uv|poetry|pipenv|pdm|hatch|pipx|conda|mamba|micromamba|pixi run", Form::Argv(0), PACKAGES, ""),
    row("npm|pnpm|yarn|bun|bundle exec|dlx|x", Form::Argv(0), PACKAGES, "--call"),
    row("direnv|aws-vault exec", Form::Argv(1), "", ""),
    row("mise|op|doppler exec|x|run", Form::After("--"), "", ""),
    row("docker|podman|nerdctl|docker-compose exec|run", Form::Argv(1), CONTAINER, ""),
    row("docker|podman compose|container exec|run", Form::Argv(1), CONTAINER, ""),
    row("kubectl|oc|k exec|run|debug", Form::After("--"), "-n|--namespace|--context|--kubeconfig", ""),
    row("git submodule foreach", Form::Joined(0), "-C|-c", ""),
    row("git bisect run", Form::Argv(0), "-C|-c", ""),
    row("git rebase", Form::None, "-C|-c|-x|--exec", "-x|--exec"),
];

/// What the call runs, if `program` is a wrapper.
pub(super) fn peel<'a>(program: &str, words: &'a [String]) -> Option<Inner<'a>> {
    WRAPPERS.iter().find_map(|wrapper| wrapper.peel(program, words))
}

impl Wrapper {
    fn peel<'a>(&self, program: &str, mut words: &'a [String]) -> Option<Inner<'a>> {
        let mut call = self.call.split(' ');
        call.next().filter(|programs| fits(programs, program))?;
        for subcommands in call {
            words = Args::leading(words, self.valued).1.split_first().filter(|(it, _)| fits(subcommands, it))?.1;
        }
        let (mut options, mut rest) = Args::leading(words, self.valued);
        match self.form {
            Form::Argv(1..) | Form::Joined(1..) => (options, rest) = Args::leading(rest.get(1..)?, self.valued),
            Form::None => (options, rest) = (Args::new(words, self.valued), &[]),
            _ => {}
        }
        if let Some(script) = options.values(self.script).next() {
            return Some(Inner::Script(format!("{script} {}", rest.join(" "))));
        }
        Some(match self.form {
            Form::Argv(_) => {
                let own = |word: &&String| *word == "-" || word.split_once('=').is_some_and(|it| !it.0.contains('/'));
                Inner::Argv(&rest[rest.iter().take_while(own).count()..])
            }
            Form::Joined(_) if rest.is_empty() => Inner::Login,
            Form::Joined(_) => Inner::Script(rest.join(" ")),
            Form::First => Inner::Script(rest.first()?.clone()),
            Form::After(marks) => Inner::Argv(&words[words.iter().position(|word| fits(marks, word))? + 1..]),
            Form::None => return None,
        })
    }
}
