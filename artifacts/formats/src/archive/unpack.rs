//! Opens one layer after another of a file, until it comes to binaries or to things of no interest.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};

use modelcut_io::progress::Counted;
use modelcut_io::{Error, one_line};
use zip::ZipArchive;
use zip::result::ZipError;

use super::embedded::{self, ZIP_MEMBER};
use super::limits::{Metered, Quota};
use super::links::Links;
use super::section::Section;
use super::sniff::{self, Format, head};
use super::{Found, Member, Placement, Walker, bad_download};

/// Far above any package's metadata.
const MAX_WANTED_BYTES: u64 = 16 << 20;
/// The most that a tar may have between two entries: long names, attributes and padding.
const MAX_TAR_HEADER_BYTES: u64 = 16 << 20;
/// What may come before the contents of the target itself, unless they are a zip.
const MAX_TARGET_PREFIX_BYTES: u64 = 16 << 20;

pub enum Stop {
    /// Ends the whole walk.
    Refused(Error),
    /// Concerns only the file at hand.
    Unreadable(String),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(match error.kind() {
            io::ErrorKind::UnexpectedEof => "it is truncated".to_owned(),
            _ => format!("it is truncated or damaged ({error})"),
        })
    }
}

impl From<ZipError> for Stop {
    fn from(error: ZipError) -> Self {
        Self::Unreadable(format!("it is truncated, damaged or not supported ({error})"))
    }
}

/// Walks a file on disk. If it `is_target`, being of no known format is a fault too.
pub fn file(walker: &mut Walker, mut file: File, path: &str, is_target: bool) -> Result<(), Stop> {
    let (size, task) = (file.metadata()?.len(), walker.task);
    let quota = Quota::new(walker.limits, size);
    let mut unpacker = Unpacker { walker, quota: &quota };
    let format = sniff::format(path, &head(&mut file)?);
    // A zip is found from its end, so it may start with anything.
    let is_zip = format == Format::Zip || (format == Format::Other && ZipArchive::new(&file).is_ok());
    file.rewind()?;
    let result = if is_zip {
        unpacker.zip(path, BufReader::new(&file), Some(&file), 0, 0).inspect(|()| task.advance(size))
    } else if format == Format::Model && !is_target {
        unpacker.report(Found::Model { path: path.to_owned(), copied: 0, file: Box::new(file) })
    } else {
        let place = Place { is_target, ..Place::member(path, size, 0) };
        unpacker.stream(place, &mut Counted(BufReader::new(file), task))
    };
    unpacker.check_limits(path, result)
}

/// What is known of a stream before it is read.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub path: &'a str,
    pub size: Option<u64>,
    pub depth: u32,
    pub is_target: bool,
    pub placement: Placement,
    /// The file on disk that holds these very bytes, and where they start.
    pub on_disk: Option<(&'a File, u64)>,
}

impl<'a> Place<'a> {
    pub fn member(path: &'a str, size: u64, depth: u32) -> Self {
        Self { path, size: Some(size), depth, is_target: false, placement: Placement::Loose, on_disk: None }
    }

    /// Of what is wrapped in it.
    fn inner(self, quota: &Quota) -> io::Result<Self> {
        Ok(Self { size: None, depth: quota.descend(self.depth)?, placement: Placement::Loose, on_disk: None, ..self })
    }
}

pub struct Unpacker<'a, 'w> {
    walker: &'a mut Walker<'w>,
    pub quota: &'a Quota,
}

impl Unpacker<'_, '_> {
    pub fn stream(&mut self, place: Place, rest: &mut dyn Read) -> Result<(), Stop> {
        let (quota, Place { path, size, depth, is_target, placement, on_disk }) = (self.quota, place);
        let head = head(rest)?;
        let mut reader = head.as_slice().chain(rest);
        let member = |bytes| Member { path: path.to_owned(), bytes, placement };
        match sniff::format(path, &head) {
            Format::Binary => {
                let bytes = quota.hold(reader, size)?;
                if let Some(end) = embedded::end_of_binary(&bytes) {
                    self.member(path, |this| this.embedded(place, end as u64, &mut &bytes[end..]).map(drop))?;
                }
                self.report(Found::Binary(member(bytes)))
            }
            Format::Tar => self.tar(path, &mut reader, quota.descend(depth)?),
            Format::Zip => self.zip(path, BufReader::new(quota.spool(reader, 0)?.0), None, 0, depth),
            Format::Compressed(compression) => {
                let mut inner = Metered(compression.decoder(reader), |bytes| quota.expand(bytes));
                self.stream(place.inner(quota)?, &mut inner)
            }
            Format::Unsupported(name) => Err(Stop::Unreadable(format!("it is {name}, which must be unpacked first"))),
            Format::Model if let Some((file, start)) = on_disk => {
                // Reading it to its end checks it against the archive's checksum.
                let length = io::copy(&mut BufReader::with_capacity(1 << 18, reader), &mut io::sink())?;
                let file = Box::new(Section::of(file, start, length)?);
                self.report(Found::Model { path: path.to_owned(), copied: 0, file })
            }
            Format::Model if !is_target => {
                let (file, copied) = quota.spool(reader, 0)?;
                self.report(Found::Model { path: path.to_owned(), copied, file: Box::new(file) })
            }
            Format::Other if !is_target && (self.walker.wants)(path) => match size {
                Some(..=MAX_WANTED_BYTES) => self.report(Found::Wanted(member(quota.hold(reader, size)?))),
                _ => Err(Stop::Unreadable("it is too large to be what its name says".to_owned())),
            },
            Format::Model | Format::Other => {
                let fault = match self.embedded(place, 0, &mut reader)? {
                    Some(Format::Zip) => None,
                    None if is_target && head.is_empty() => Some("it is empty"),
                    None if is_target => Some("it is neither a native binary nor an archive"),
                    _ => bad_download::fault(path, &head),
                };
                fault.map_or(Ok(()), |cause| Err(Stop::Unreadable(cause.to_owned())))
            }
        }
    }

    /// Reads what is embedded in `rest`, which starts at `offset` in its file, and tells what that was.
    fn embedded(&mut self, place: Place, offset: u64, rest: &mut dyn Read) -> Result<Option<Format>, Stop> {
        // A target of another kind is refused, and that should not take long.
        let reach = if place.is_target && offset == 0 { MAX_TARGET_PREFIX_BYTES } else { u64::MAX };
        let Some(found) = embedded::find(&mut rest.take(reach), self.quota)? else { return Ok(None) };
        let mut reader = found.start.as_slice().chain(rest);
        if found.start.starts_with(ZIP_MEMBER) {
            // Its directory may count from the start of the file.
            let start = offset.saturating_add(found.offset);
            self.zip(place.path, BufReader::new(self.quota.spool(reader, start)?.0), None, start, place.depth)?;
        } else {
            self.stream(Place { is_target: false, ..place.inner(self.quota)? }, &mut reader)?;
        }
        Ok(Some(sniff::format(place.path, &found.start)))
    }

    fn tar(&mut self, path: &str, reader: &mut dyn Read, depth: u32) -> Result<(), Stop> {
        let quota = self.quota;
        // The bytes read since the last entry's contents, or `None` within them.
        let between = Cell::new(Some(0u64));
        let mut archive = tar::Archive::new(Metered(reader, |bytes| {
            between.update(|between| between.map(|between| between.saturating_add(bytes)));
            quota.require(between.get() <= Some(MAX_TAR_HEADER_BYTES), || {
                "has a header past the limit of 16 MiB".to_owned()
            })
        }));
        // Some unpackers read on past the end marker, so what follows it may ship too.
        archive.set_ignore_zeros(true);
        let mut links = Links::default();
        for entry in archive.entries()? {
            let mut entry = entry?;
            let (name, size) = (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), entry.size());
            let kind = entry.header().entry_type();
            let path = format!("{path}!{}", name.trim_start_matches("./"));
            quota.count_entry(&path)?;
            if kind.is_gnu_sparse() {
                quota.expand(size)?
            } else {
                quota.foresee(size)?
            }
            between.set(None);
            if kind.is_symlink() || kind.is_hard_link() {
                let target = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
                quota.count_path(&target)?;
                let add = if kind.is_symlink() { Links::add_symlink } else { Links::add_hard_link };
                add(&mut links, &name, &path, &target);
            } else if !kind.is_dir() {
                links.add_file(&name, &path);
                self.member(&path, |this| this.stream(Place::member(&path, size, depth), &mut entry))?;
            }
            io::copy(&mut entry, &mut io::sink())?;
            between.set(Some(0));
        }
        // Without the end marker, a download that stopped between two entries would look whole.
        if between.get() < Some(512) {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        self.report_links(&links)
    }

    /// Reads one member of an archive. If that fails, its siblings are still read.
    pub fn member(&mut self, path: &str, read: impl FnOnce(&mut Self) -> Result<(), Stop>) -> Result<(), Stop> {
        let result = read(self);
        match self.check_limits(path, result) {
            Err(Stop::Unreadable(cause)) => self.report(Found::Unreadable { path: path.to_owned(), cause }),
            other => other,
        }
    }

    fn check_limits(&self, path: &str, result: Result<(), Stop>) -> Result<(), Stop> {
        match (result, self.quota.broken()) {
            (Ok(()) | Err(Stop::Unreadable(_)), Some(limit)) => Err(Stop::Refused(Error::new(
                one_line(path),
                limit,
                "if you trust the file, unpack it and audit its libraries",
            ))),
            (result, _) => result,
        }
    }

    pub fn report_links(&mut self, links: &Links) -> Result<(), Stop> {
        links.found(self.quota)?.into_iter().try_for_each(|found| self.report(found))
    }

    pub fn report(&mut self, found: Found) -> Result<(), Stop> {
        (self.walker.sink)(found).map_err(Stop::Refused)
    }
}
