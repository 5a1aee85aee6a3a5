//! The project with staged changes laid over it. Every open and every use of the deny list is here.
//!
//! Links are resolved by name first, and the result is checked. The open then follows no link, so a link that is
//! swapped in after the check makes it fail.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::path::Path;

use policy::{Refusal, RelPath, refusal, refuse};
use rustix::fs::{FileType, Mode, OFlags, RawDir, ResolveFlags, Stat};
use rustix::io::Errno;

use super::{Project, Staged, View};

/// As many as the kernel follows.
const LINKS: usize = 40;

#[derive(Clone, Copy)]
pub struct Tree<'a> {
    pub project: &'a Project,
    pub view: &'a View,
}

/// A path that has passed the deny list and had no link in it. `None` is the root.
#[derive(Clone)]
pub struct Place(Option<RelPath>);

impl Place {
    pub const ROOT: Self = Self(None);

    pub fn as_str(&self) -> &str {
        self.0.as_ref().map_or(".", RelPath::as_str)
    }

    /// What the paths below this directory start with.
    pub fn prefix(&self) -> String {
        self.0.as_ref().map_or_else(String::new, |path| format!("{}/", path.as_str()))
    }

    pub fn name(&self) -> &str {
        self.0.as_ref().map_or(".", |path| path.split().1)
    }

    /// The directories above this place, without the root, outermost first.
    pub fn parents(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(RelPath::parents)
    }

    pub fn unreadable(&self, error: impl Into<io::Error>) -> Refusal {
        refusal!("cannot read {self}: {}", error.into())
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&policy::text::visible(self.as_str()))
    }
}

pub struct Entry {
    pub place: Place,
    pub kind: FileType,
}

impl<'a> Tree<'a> {
    /// Where a path that an agent gave leads. It need not exist.
    pub fn resolve(self, path: &str) -> Result<Place, Refusal> {
        let Some(requested) = RelPath::or_root(path, &self.project.root)? else { return Ok(Place::ROOT) };
        requested.check_read(self.project.brief.as_ref())?;
        self.follow(&requested)
    }

    fn follow(self, requested: &RelPath) -> Result<Place, Refusal> {
        let outside = || refusal!("{requested} is a link that leads outside the project, where agents cannot read");
        let backwards = |path: &str| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
        let (mut done, mut ahead, mut links) = (Vec::<String>::new(), backwards(requested.as_str()), 0);
        while let Some(segment) = ahead.pop() {
            match segment.as_str() {
                "" | "." => {}
                ".." => drop(done.pop().ok_or_else(outside)?),
                _ => {
                    done.push(segment);
                    let Some(target) = self.link_target(&done.join("/")) else { continue };
                    links += 1;
                    if links > LINKS {
                        refuse!("{requested} is a loop of links; name the file itself");
                    }
                    done.pop();
                    if target.starts_with('/') {
                        let inside = Path::new(&target).strip_prefix(&self.project.root).map_err(|_| outside())?;
                        done.clear();
                        ahead.extend(backwards(&inside.to_string_lossy()));
                    } else {
                        ahead.extend(backwards(&target));
                    }
                }
            }
        }
        let resolved = RelPath::or_root(&format!("./{}", done.join("/")), &self.project.root)?;
        if let Some(resolved) = &resolved {
            resolved.check_read(self.project.brief.as_ref()).map_err(|why| refusal!("{requested} is a link: {why}"))?;
        }
        Ok(Place(resolved))
    }

    fn link_target(self, path: &str) -> Option<String> {
        if self.view.0.contains_key(path) {
            return None;
        }
        let link = self.open(path, OFlags::PATH | OFlags::NOFOLLOW).ok()?;
        rustix::fs::readlinkat(link, "", Vec::new()).ok()?.into_string().ok()
    }

    fn open(self, path: &str, flags: OFlags) -> Result<OwnedFd, Errno> {
        let beneath = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        rustix::fs::openat2(&self.project.directory, path, flags | OFlags::CLOEXEC, Mode::empty(), beneath)
    }

    /// What the disk has at `place`, whatever is staged.
    pub fn on_disk(self, place: &Place) -> Result<Option<Stat>, Refusal> {
        match self.open(place.as_str(), OFlags::PATH | OFlags::NOFOLLOW).and_then(rustix::fs::fstat) {
            Ok(found) => Ok(Some(found)),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            Err(error) => Err(place.unreadable(error)),
        }
    }

    pub fn staged(self, place: &Place) -> Option<&'a Staged> {
        self.view.0.get(place.as_str())?.as_ref()
    }

    /// The staged changes below a directory, by their paths from it.
    fn staged_below(self, directory: &Place) -> impl Iterator<Item = (&'a str, &'a Option<Staged>)> {
        let prefix = directory.prefix();
        let from = self.view.0.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        from.map_while(move |(path, change)| Some((path.as_str().strip_prefix(&prefix)?, change)))
    }

    /// `None` if there is nothing at `place`.
    pub fn kind(self, place: &Place) -> Result<Option<FileType>, Refusal> {
        Ok(match self.view.0.get(place.as_str()) {
            Some(Some(_)) => Some(FileType::RegularFile),
            _ if self.staged_below(place).any(|(_, change)| change.is_some()) => Some(FileType::Directory),
            Some(None) => None,
            None => self.on_disk(place)?.map(|found| FileType::from_raw_mode(found.st_mode)),
        })
    }

    /// What `path` leads to, which must exist. No path is the root.
    pub fn entry(self, path: Option<&str>) -> Result<Entry, Refusal> {
        let place = self.resolve(path.unwrap_or("."))?;
        let kind = self.kind(&place)?;
        Ok(Entry { kind: kind.ok_or_else(|| refusal!("{place} does not exist; look for it with find"))?, place })
    }

    /// The content of a place that was seen to be a file.
    pub fn content(self, place: &Place) -> io::Result<Box<dyn Read + 'a>> {
        self.unchecked_content(place.as_str())
    }

    /// For files that steer a search and are never shown.
    pub fn unchecked_content(self, path: &str) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self.view.0.get(path) {
            Some(change) => Box::new(&*change.as_ref().ok_or(Errno::NOENT)?.content),
            // Without NONBLOCK, a FIFO put there since would hold the call for ever.
            None => Box::new(File::from(self.open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?)),
        })
    }

    /// What agents may see of a directory, sorted by name.
    pub fn entries(self, directory: &Place) -> Result<Vec<Entry>, Refusal> {
        let mut names = match self.names_on_disk(directory) {
            Err(Errno::NOENT | Errno::NOTDIR) => BTreeMap::new(),
            other => other.map_err(|error| directory.unreadable(error))?,
        };
        for (path, change) in self.staged_below(directory) {
            match (path.split_once('/'), change) {
                (None, None) => names.remove(path),
                (None, Some(_)) => names.insert(path.to_owned(), FileType::RegularFile),
                (Some((name, _)), Some(_)) => names.insert(name.to_owned(), FileType::Directory),
                (Some(_), None) => None,
            };
        }
        let prefix = directory.prefix();
        let visible = |(name, mut kind): (String, FileType)| {
            let path: RelPath = ["./", &prefix, &name].concat().parse().ok()?;
            path.check_read(self.project.brief.as_ref()).ok()?;
            let place = Place(Some(path));
            if kind == FileType::Unknown {
                kind = self.kind(&place).ok()??;
            }
            let barred = kind == FileType::Symlink && self.follow(place.0.as_ref()?).is_err();
            (!barred).then_some(Entry { place, kind })
        };
        Ok(names.into_iter().filter_map(visible).collect())
    }

    fn names_on_disk(self, directory: &Place) -> Result<BTreeMap<String, FileType>, Errno> {
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut listing = RawDir::new(self.open(directory.as_str(), OFlags::RDONLY | OFlags::DIRECTORY)?, &mut buffer);
        let mut names = Vec::new();
        while let Some(entry) = listing.next().transpose()? {
            // No request could name a file whose name is not UTF-8.
            if let Some(name) = entry.file_name().to_str().ok().filter(|name| !matches!(*name, "." | "..")) {
                names.push((name.to_owned(), entry.file_type()));
            }
        }
        Ok(names.into_iter().collect())
    }
}
