//! The commands that need a question first, as a table.
//!
//! A rule names programs and gives a pattern for their arguments. All terms of the pattern must hold:
//!
//! | Term | Holds if |
//! |---|---|
//! | `drop\|clear` | the next operand is one of these; a `*` at either end stands for any text |
//! | `~delete` | any later operand is |
//! | `-f\|--force` | one of these options is given, anywhere, also in a cluster such as `-fd` |
//! | `-X=DELETE` | the option is given with this value |
//! | `--` | an operand follows `--` |
//! | `!term` | the term does not hold |

use super::Class::{self, Files, Git, Host, Merges, Services};
use super::Concern;
use super::args::{Args, fits};

/// Programs, and patterns of which one must fit.
type Rule = (&'static str, &'static [&'static str]);

const ALWAYS: &[&str] = &[""];
const DOCKER: &str = "docker|podman|nerdctl";
const KUBECTL: &str = "kubectl|oc|k|kubecolor";

/// A call that fits one of these does nothing, whatever the rules say.
const HARMLESS: [&str; 5] = ["--help", "-help", "--dry-run !--dry-run=none|false", "--dryrun", "--version !~*"];

#[rustfmt::skip]
const RULES: &[(Class, &str, &[Rule])] = &[
    (Files, "deletes files", &[
        ("rm|unlink|rmdir|shred|srm|rimraf|del-cli", ALWAYS),
        ("rsync", &["--delete|--delete-before|--delete-during|--delete-delay|--delete-after|--delete-excluded|--remove-source-files !-n"]),
        ("yarn|pnpm", &["rimraf"]),
        ("git", &["rm -f|--force !--cached !-n"]),
    ]),
    (Files, "overwrites data in place", &[
        ("truncate|mkfs|mkfs.*|mke2fs|mkswap|blkdiscard", ALWAYS),
        ("wipefs", &["-a|--all|-o|--offset !-n|--no-act"]),
        ("dd", &["~of=* !~of=/dev/null|of=/dev/stdout|of=/dev/stderr"]),
    ]),
    (Git, "discards uncommitted work", &[("git", &[
        "reset --hard",
        "clean -f|--force !-n",
        "restore !-S|--staged",
        "restore -W|--worktree",
        "checkout --",
        "checkout -f|--force|-p|--patch|--ours|--theirs|--pathspec-from-file",
        "checkout * * !-b|-B|--orphan",
        // One operand is a branch, unless no branch could or would have its name.
        "checkout .*|*/|/*|:/*|*Makefile|*Dockerfile|*.c|*.cpp|*.css|*.go|*.h|*.html|*.java|*.js|*.json|*.jsx|*.lock|*.md|*.php|*.py|*.rb|*.rs|*.sh|*.toml|*.ts|*.tsx|*.txt|*.xml|*.yaml|*.yml !-b|-B|--orphan|-t|--track",
        "switch -f|--force|--discard-changes",
        "checkout-index -f|--force",
        "read-tree --reset -u",
        "submodule deinit -f|--force",
        "stash drop|clear",
    ])]),
    (Git, "deletes a branch, tag, ref or work tree", &[
        ("git", &[
            "branch -d|-D|--delete",
            "tag|update-ref|symbolic-ref|replace -d|--delete",
            "update-ref --stdin",
            "worktree remove",
        ]),
        ("gh", &["pr close -d|--delete-branch"]),
    ]),
    (Git, "destroys history", &[
        ("git", &["reflog expire|delete|drop !-n", "gc --prune=now|all", "prune !-n", "filter-branch|filter-repo !--analyze"]),
        ("git-filter-repo", &["!--analyze"]),
    ]),
    (Git, "overwrites or deletes on a remote", &[("git", &[
        "push -f|--force|--force-with-lease|-d|--delete|--mirror|--prune !-n",
        "push ~+*|:* !-n",
    ])]),
    (Git, "sets a hook path, alias or remote", &[("git", &[
        "config core.hooksPath|alias.*|*.url|*.pushurl|*.mirror|*.push|*insteadOf * !--get|--get-all|--get-regexp",
        "config * core.hooksPath|alias.*|*.url|*.pushurl|*.mirror|*.push|*insteadOf *",
        "config unset core.hooksPath|remote.*",
        "config core.hooksPath|remote.* --unset|--unset-all",
        "-c|--config-env|--config=core.hooksPath=*|alias.*|remote.*",
        "remote add|set-url|rename|remove|rm",
    ])]),
    (Merges, "merges a pull request", &[
        ("gh|hub", &["pr merge"]),
        ("glab", &["mr merge|accept"]),
    ]),
    (Services, "changes branch protection", &[
        ("gh", &[
            "api */protection*|*/rulesets* -X|--method=PUT|PATCH|POST",
            "api */protection*|*/rulesets* -f|-F|--field|--raw-field|--input !-X|--method=GET",
        ]),
        ("curl", &["~*/branches/* ~*/protection* -X|--request=PUT|PATCH|POST"]),
    ]),
    (Services, "deletes on a remote service", &[
        ("gh|glab", &[
            "api -X|--method=DELETE",
            "!search|help delete|delete-*|*-delete",
            "secret|variable remove",
            "repo deploy-key|autolink delete",
        ]),
        ("curl|wget", &["-X|--request|--method=DELETE !~*localhost*|*127.0.0.1*|*0.0.0.0*|*[::1]*"]),
        ("http|https|xh", &["DELETE !~:*|*localhost*|*127.0.0.1*"]),
        ("npm|pnpm|yarn", &["unpublish"]),
    ]),
    (Services, "deletes from a cluster", &[
        (KUBECTL, &["delete|drain", "apply --prune", "replace --force"]),
        ("helm|helmfile", &["uninstall|delete|del|un|destroy"]),
        ("kind|minikube|k3d|eksctl|argocd|flux|kops|skaffold|velero", &["~delete|uninstall"]),
    ]),
    (Services, "destroys infrastructure", &[
        ("terraform|tofu|terragrunt", &["destroy", "run|run-all ~destroy", "~apply -destroy", "state rm", "workspace delete"]),
        ("pulumi", &["destroy|down", "stack rm", "state delete"]),
        ("cdk|cdktf|vagrant|sam|serverless|sls|sst", &["destroy|delete|remove"]),
    ]),
    (Services, "deletes containers, images or volumes", &[
        (DOCKER, &[
            "rm|rmi",
            "container|image|volume|network|system|builder|buildx|compose|service|stack|secret|config|context|node|pod|machine rm|remove|prune|reset",
            "compose down -v|--volumes|--rmi",
        ]),
        ("docker-compose|podman-compose", &["rm", "down -v|--volumes|--rmi"]),
    ]),
    (Services, "deletes cloud resources", &[
        ("aws", &[
            "* delete*|terminate-*|deregister-*|purge-*|batch-delete-*|admin-delete-*|schedule-key-deletion !~help",
            "s3 rm|rb !~help",
            "s3 sync --delete",
        ]),
        ("gcloud|az|azd|doctl|oci|ibmcloud|hcloud|scw|linode-cli|openstack|databricks|wrangler|supabase|neonctl|pscale|railway|fly|flyctl|turso|vault",
            &["~delete|delete-*|destroy|purge|terminate|rm !help|find|topic"]),
        ("heroku|firebase|netlify", &["destroy|*:destroy|*:delete|*:remove|*:reset"]),
        ("vercel", &["~rm|remove"]),
        ("gsutil|bq|s3cmd", &["rm|rb|del", "rsync -d !-n"]),
        ("rclone", &["delete|deletefile|purge|rmdir|rmdirs !-n"]),
    ]),
    (Services, "deletes a database or its data", &[
        ("dropdb|dropuser", ALWAYS),
        ("mysqladmin|mariadb-admin", &["~drop"]),
        ("redis-cli|valkey-cli", &["FLUSHALL|FLUSHDB|DEL|UNLINK"]),
        ("prisma|supabase", &["migrate|db reset", "db push --force-reset"]),
        ("rails|rake", &["~db:drop|db:drop:*|db:reset|db:purge"]),
    ]),
    (Host, "changes scheduled jobs", &[("crontab", &["!-l", "-r"])]),
];

/// Options that take a value, where the value could be mistaken for an operand or for more options.
#[rustfmt::skip]
const VALUED: [(&str, &str); 13] = [
    ("git", "-C|-c|-b|-B|--git-dir|--work-tree|--namespace|--config-env|--config|-m|--message|-o|--push-option|-e|--exclude|--source|--file|--conflict|--format|--sort"),
    ("gh|glab|hub", "-R|--repo|--hostname|-X|--method|-f|-F|--field|--raw-field|-H|--header|--input|-q|--jq|-t|--template|-b|--body|--title|-c|--comment"),
    ("curl", "-X|--request|-H|--header|-d|--data|-u|--user|-o|--output|-A|-w|-e|-b|-c|-F|-T|-m"),
    ("wget", "--method|--header|-O"),
    (KUBECTL, "-n|--namespace|--context|--kubeconfig|--cluster|--user|--as|-s|--server|--token|-v|-l|--selector|-f|-o|--request-timeout|--cache-dir|--as-group|--certificate-authority|--client-key|--client-certificate"),
    ("helm|helmfile", "-n|--namespace|--kube-context|--kubeconfig|-e|--environment|-f|--file"),
    ("docker|podman|nerdctl|docker-compose|podman-compose", "-H|--host|-c|--context|--config|-l|--log-level|-f|--file|-p|--project-name|--project-directory|--env-file|--profile"),
    ("aws", "--profile|--region|--endpoint-url|--output|--query|--ca-bundle|--color|--cli-read-timeout|--cli-connect-timeout"),
    ("gcloud|az", "--name|-n|--filter|--query|--format|--project|--action|--permissions"),
    ("terraform|tofu|terragrunt|pulumi|cdk", "-out|-var|-target|--cwd|-C|--stack|--profile|--app"),
    ("redis-cli|valkey-cli", "-h|-p|-a|-n|-u|-s|--user|--pass"),
    ("gsutil", "-o|-h|-u"),
    ("rsync|crontab", "-e|-u"),
];

/// The first rule that the call fits.
pub(super) fn check(program: &str, words: &[String]) -> Result<(), Concern> {
    let mut args = None;
    for (class, does, rules) in RULES {
        for (_, patterns) in rules.iter().filter(|(programs, _)| fits(programs, program)) {
            let args = args.get_or_insert_with(|| {
                Args::new(words, VALUED.iter().find(|(programs, _)| fits(programs, program)).map_or("", |row| row.1))
            });
            let asks_for_help = words.last().is_some_and(|last| last == "-h");
            if patterns.iter().any(|it| args.fit(it)) && !asks_for_help && !HARMLESS.iter().any(|it| args.fit(it)) {
                return Err(Concern::new(*class, does));
            }
        }
    }
    Ok(())
}
