//! Opens one layer after another of a file, until it comes to binaries or to things of no interest.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};

use zip::ZipArchive;
use zip::result::{ZipError, ZipResult};

use super::limits::{Account, MAX_PATH_BYTES, Metered};
use super::links::Links;
use super::sniff::{self, Format, head};
use super::{Found, Member, Walker, impostor};
use crate::progress::Counted;
use crate::{Error, one_line};

/// Far above any package's metadata.
const MAX_WANTED_BYTES: u64 = 16 << 20;
/// The most that a tar may have between two entries: long names, attributes and padding.
const MAX_TAR_HEADER_BYTES: u64 = 16 << 20;
/// What may come before a zip's first member, as padding does in a `.task` file.
const MAX_ZIP_PREFIX_BYTES: u64 = 64;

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
    let account = Account::new(walker.limits, size);
    let mut unpacker = Unpacker { walker, account: &account };
    let format = sniff::format(path, &head(&mut file)?);
    file.rewind()?;
    // A zip is found from its end, so it may start with anything.
    let is_zip = format == Format::Zip || (is_target && format == Format::Other && ZipArchive::new(&file).is_ok());
    let result = if is_zip {
        unpacker.zip(path, BufReader::new(file), 0).inspect(|()| task.advance(size))
    } else {
        file.rewind()?;
        unpacker.stream(path, &mut Counted(BufReader::new(file), task), Some(size), 0, is_target)
    };
    unpacker.check_limits(path, result)
}

fn is_model(head: &[u8]) -> bool {
    head.starts_with(b"GGUF") || head.get(4..8) == Some(b"ET12")
}

struct Unpacker<'a, 'w> {
    walker: &'a mut Walker<'w>,
    account: &'a Account,
}

impl Unpacker<'_, '_> {
    fn stream(
        &mut self,
        path: &str,
        rest: &mut dyn Read,
        size: Option<u64>,
        depth: u32,
        is_target: bool,
    ) -> Result<(), Stop> {
        let account = self.account;
        let head = head(rest)?;
        let mut reader = head.as_slice().chain(rest);
        let member = |bytes| Member { path: path.to_owned(), bytes };
        match sniff::format(path, &head) {
            Format::Binary => self.report(Found::Binary(member(account.hold(reader, size)?))),
            Format::Tar => self.tar(path, &mut reader, account.descend(depth)?),
            Format::Zip => self.zip(path, Cursor::new(account.hold(reader, size)?), depth),
            Format::Compressed(compression) => {
                let depth = account.descend(depth)?;
                let mut inner = Metered(compression.decoder(reader), |bytes| account.expand(bytes));
                self.stream(path, &mut inner, None, depth, is_target)
            }
            Format::Unsupported(name) => Err(Stop::Unreadable(format!("it is {name}, which must be unpacked first"))),
            Format::Other if is_target && head.is_empty() => Err(Stop::Unreadable("it is empty".to_owned())),
            Format::Other if is_target => {
                Err(Stop::Unreadable("it is neither a native binary nor an archive".to_owned()))
            }
            // Whatever is named as a library and is none must still be reported as that.
            Format::Other if is_model(&head) && impostor::fault(path, &head).is_none() => {
                self.report(Found::Model { path: path.to_owned() })
            }
            Format::Other if (self.walker.wants)(path) => match size {
                Some(..=MAX_WANTED_BYTES) => self.report(Found::Wanted(member(account.hold(reader, size)?))),
                _ => Err(Stop::Unreadable("it is too large to be what its name says".to_owned())),
            },
            Format::Other => {
                impostor::fault(path, &head).map_or(Ok(()), |cause| Err(Stop::Unreadable(cause.to_owned())))
            }
        }
    }

    fn tar(&mut self, path: &str, reader: &mut dyn Read, depth: u32) -> Result<(), Stop> {
        let account = self.account;
        // The bytes read since the last entry's contents, or `None` within them.
        let between = Cell::new(Some(0));
        let mut archive = tar::Archive::new(Metered(reader, |bytes| {
            between.update(|between| between.map(|between| between + bytes));
            account.require(between.get() <= Some(MAX_TAR_HEADER_BYTES), || {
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
            account.count_entry(&path)?;
            if kind.is_gnu_sparse() {
                account.expand(size)?
            } else {
                account.foresee(size)?
            }
            between.set(None);
            if kind.is_symlink() || kind.is_hard_link() {
                let target = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
                account.count_path(&target)?;
                let add = if kind.is_symlink() { Links::add_symlink } else { Links::add_hard_link };
                add(&mut links, &name, &path, &target);
            } else if !kind.is_dir() {
                links.add_file(&name, &path);
                self.member(&path, |this, path| this.stream(path, &mut entry, Some(size), depth, false))?;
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

    fn zip(&mut self, path: &str, reader: impl Read + Seek, depth: u32) -> Result<(), Stop> {
        let depth = self.account.descend(depth)?;
        let mut archive = open_zip(reader)?;
        if archive.has_duplicate_names() {
            let cause = "it has two members of one name, and only one can be read".to_owned();
            self.report(Found::Unreadable { path: path.to_owned(), cause })?;
        }
        let mut links = Links::default();
        for index in 0..archive.len() {
            let (name, size, is_link) = {
                let entry = archive.by_index_data(index)?;
                (String::from_utf8_lossy(entry.name_raw()).replace('\\', "/"), entry.size(), entry.is_symlink())
            };
            let path = format!("{path}!{name}");
            self.account.count_entry(&path)?;
            self.account.expand(size)?;
            if is_link {
                let mut target = Vec::new();
                archive.by_index(index)?.take(MAX_PATH_BYTES + 1).read_to_end(&mut target)?;
                let target = String::from_utf8_lossy(&target);
                self.account.count_path(&target)?;
                links.add_symlink(&name, &path, &target);
            } else if !(name.ends_with('/') && size == 0) {
                links.add_file(&name, &path);
                self.member(&path, |this, path| {
                    this.stream(path, &mut archive.by_index(index)?.take(size + 1), Some(size), depth, false)
                })?;
            }
        }
        self.report_links(&links)
    }

    /// Reads one member of an archive. If that fails, its siblings are still read.
    fn member(&mut self, path: &str, read: impl FnOnce(&mut Self, &str) -> Result<(), Stop>) -> Result<(), Stop> {
        let result = read(self, path);
        match self.check_limits(path, result) {
            Err(Stop::Unreadable(cause)) => self.report(Found::Unreadable { path: path.to_owned(), cause }),
            other => other,
        }
    }

    fn check_limits(&self, path: &str, result: Result<(), Stop>) -> Result<(), Stop> {
        match (result, self.account.broken()) {
            (Ok(()) | Err(Stop::Unreadable(_)), Some(limit)) => Err(Stop::Refused(Error::new(
                one_line(path),
                limit,
                "if you trust the file, unpack it and audit its libraries",
            ))),
            (result, _) => result,
        }
    }

    fn report_links(&mut self, links: &Links) -> Result<(), Stop> {
        links.found(self.account)?.into_iter().try_for_each(|found| self.report(found))
    }

    fn report(&mut self, found: Found) -> Result<(), Stop> {
        (self.walker.sink)(found).map_err(Stop::Refused)
    }
}

/// Refuses a truncated zip that ends in the directory of another, which is stored inside it.
pub fn open_zip<R: Read + Seek>(mut reader: R) -> ZipResult<ZipArchive<R>> {
    reader.rewind()?;
    let first_member = head(&mut reader)?.windows(4).position(|bytes| bytes == b"PK\x03\x04");
    let archive = ZipArchive::new(reader)?;
    if archive.offset() > MAX_ZIP_PREFIX_BYTES || first_member.is_some_and(|at| (at as u64) < archive.offset()) {
        return Err(ZipError::InvalidArchive("its directory leaves part of it out".into()));
    }
    Ok(archive)
}
