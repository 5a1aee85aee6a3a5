//! `log`: reads, filters, follows and exports the ledger.

pub mod tail;

use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime, civil};
use memchr::memmem::Finder;
use policy::scope::Glob;
use policy::{RelPath, json, text};
use wire::ledger::{self, Files, Row, action};
use wire::{DispatchId, LedgerKey, Places, ProjectId, owned};

use self::tail::Tail;
use crate::Outcome;
use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "SLUG")]
    agent: Option<String>,
    /// A file, a directory or a glob
    #[arg(long)]
    path: Option<String>,
    /// An action such as apply-staged, or `refused` for all refusals
    #[arg(long)]
    action: Option<String>,
    #[arg(long, value_name = "ID", value_parser = crate::dispatch::id)]
    dispatch: Option<DispatchId>,
    /// A time such as 2027-01-02, "2027-01-02 14:00" or 2027-01-02T14:00:00Z, or an age such as 90m or 2d
    #[arg(long, value_name = "TIME", value_parser = instant)]
    since: Option<Timestamp>,
    #[arg(long, value_name = "TIME", value_parser = instant)]
    until: Option<Timestamp>,
    /// How many of the last matching rows
    #[arg(short = 'n', long, default_value_t = 100, value_name = "N")]
    lines: usize,
    /// All matching rows
    #[arg(long, conflicts_with = "lines")]
    all: bool,
    /// Keep printing new rows; with --json, one object a line
    #[arg(short, long)]
    follow: bool,
    /// Write the whole verified ledger and its head into DIR
    #[arg(long, value_name = "DIR", conflicts_with_all = ["agent", "path", "action", "dispatch", "since", "until", "follow"])]
    export: Option<PathBuf>,
}

fn instant(text: &str) -> Result<Timestamp, &'static str> {
    let local = |_| text.parse::<civil::DateTime>()?.to_zoned_datetime(TimeZone::system()).map(Timestamp::from);
    let ago = |_| ZonedDateTime::now().checked_sub(text.parse::<Span>()?.abs()).map(Timestamp::from);
    text.parse()
        .or_else(local)
        .or_else(ago)
        .map_err(|_| "give a time such as \"2027-01-02 14:00\", or an age such as 90m or 2d")
}

struct Filter<'a> {
    args: &'a Args,
    path: Option<Glob>,
    /// Texts that a matching line must hold. Looking for them is far quicker than parsing it.
    needles: Vec<Finder<'static>>,
    /// Each `write-start` is followed by rows that say the same, so people are spared it.
    with_starts: bool,
}

impl<'a> Filter<'a> {
    fn new(args: &'a Args, root: &Path, with_starts: bool) -> Result<Self> {
        let path = args.path.as_ref().map(|path| RelPath::or_root(path, root)).transpose()?.flatten();
        let path = path.map(|path| Glob::try_from(path.as_str().to_owned())).transpose()?;
        let start = path.as_ref().and_then(Glob::literal_start).map(|start| start.as_str().to_owned());
        let texts = [args.agent.clone(), args.action.clone(), args.dispatch.map(|id| id.to_string()), start];
        let needle = |text: String| {
            Finder::new(
                json::spaced(&text.into())
                    .strip_prefix(b"\"")
                    .and_then(|it| it.strip_suffix(b"\""))
                    .unwrap_or_default(),
            )
            .into_owned()
        };
        Ok(Self {
            args,
            path,
            needles: texts.into_iter().flatten().map(needle).collect(),
            with_starts: with_starts || args.action.is_some(),
        })
    }

    fn pick(&self, line: &[u8]) -> Option<Row> {
        let Args { agent, action, dispatch, since, until, .. } = self.args;
        let row = self.needles.iter().all(|needle| needle.find(line).is_some()).then(|| readable(line))?;
        let path = || row.path.as_ref().and_then(|path| path.parse().ok());
        let fits = (agent.is_none() || row.agent == *agent)
            && action.as_ref().is_none_or(|action| row.action == *action || (action == "refused" && row.is_refusal()))
            && (dispatch.is_none() || row.dispatch_id == *dispatch)
            && self.path.as_ref().is_none_or(|glob| path().is_some_and(|path| glob.matches(&path)))
            && since.is_none_or(|since| row.instant().is_some_and(|time| time.as_second() >= since.as_second()))
            && until.is_none_or(|until| row.instant().is_some_and(|time| time <= until))
            && (self.with_starts || row.action != action::WRITE_START);
        fits.then_some(row)
    }
}

/// A line that is no row is still shown, because a damaged ledger is when its log matters most.
pub fn readable(line: &[u8]) -> Row {
    Row::parse(line)
        .unwrap_or_else(|| Row { reason: Some(String::from_utf8_lossy(line).into()), ..Row::new("(unreadable)") })
}

/// A row on one line, with the time in the local zone.
pub fn describe(number: u64, row: &Row, zone: &TimeZone) -> String {
    let time = row
        .instant()
        .map(|time| time.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M:%S").to_string())
        .unwrap_or_default();
    let (action, agent) = (text::visible(&row.action), text::visible(row.agent.as_deref().unwrap_or("-")));
    format!("{number:>6}  {time:<19}  {action:<22} {agent:<12} {}", row.summary()).trim_end().into()
}

/// The project's ledger, which outlasts its enrolment.
pub fn files(places: &Places, root: &Path) -> Files {
    Files::in_directory(&places.state(&ProjectId::of(root)))
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let (places, root) = (Places::from_env()?, context.root()?);
    let files = files(&places, &root);
    if let Some(directory) = &args.export {
        let rows = export(&files, &LedgerKey::load(&places)?, &std::path::absolute(directory)?)?;
        return context.report(&serde_json::json!({"rows": rows, "directory": directory}), || {
            format!("Exported {rows} rows to {}.", directory.display())
        });
    }
    let filter = Filter::new(&args, &root, context.json)?;
    let mut tail = Tail::open(&files, (!args.all).then_some(args.lines), |line| filter.pick(line).is_some())
        .with_context(|| format!("cannot read the ledger of {}; is it enrolled?", root.display()))?;
    let (mut out, zone, as_list) =
        (BufWriter::new(std::io::stdout().lock()), TimeZone::system(), context.json && !args.follow);
    if as_list {
        write!(out, "{{\"has_earlier\": {}, \"rows\": [", tail.has_earlier)?;
    } else if tail.has_earlier && !args.follow {
        eprintln!("(the last {}; --all shows the earlier ones too)", text::count(args.lines, "row"));
    }
    let mut separator = "";
    loop {
        while let Some((number, line)) = tail.next_row()? {
            let Some(row) = filter.pick(line) else { continue };
            if !context.json {
                writeln!(out, "{}", describe(number, &row, &zone))?;
                continue;
            }
            let mut fields = json::parse(line).ok().filter(|it| it.is_object()).unwrap_or_else(|| json::value(&row));
            fields["row"] = number.into();
            out.write_all(&[separator.as_bytes(), &json::spaced(&fields), if as_list { b"" } else { b"\n" }].concat())?;
            separator = if as_list { ", " } else { "" };
        }
        out.write_all(if as_list { b"]}\n" } else { b"" })?;
        out.flush()?;
        if !args.follow {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn export(files: &Files, key: &LedgerKey, directory: &Path) -> Result<u64> {
    let (walk, copy) = (crate::verify::walk(files, key)?, Files::in_directory(directory));
    if let Some(problem) = walk.tampering {
        bail!("the ledger is damaged ({problem}); copy the files themselves from {}", files.rows.display());
    }
    let mut rows = Vec::new();
    std::fs::File::open(&files.rows)?.take(walk.length).read_to_end(&mut rows)?;
    let is_earlier_copy = std::fs::read(&copy.rows).ok().is_none_or(|present| rows.starts_with(&present));
    ensure!(is_earlier_copy, "{} holds another ledger; export to another directory", directory.display());
    ensure!(
        directory.canonicalize().ok().as_deref() != files.rows.parent(),
        "that is the ledger's own directory; name another"
    );
    owned::write(&copy.rows, &rows, 0o600)?;
    owned::write(&copy.head, &ledger::sign_head(key, walk.tip), 0o600)?;
    Ok(walk.tip.count)
}
