//! Walks a zip: what its directory lists, and then every byte that the directory does not account for.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use zip::read::read_zipfile_from_stream;
use zip::result::{ZipError, ZipResult};
use zip::{CompressionMethod, ZipArchive};

use super::android::App;
use super::embedded::{self, ZIP_MEMBER};
use super::limits::MAX_PATH_BYTES;
use super::links::Links;
use super::sniff::head;
use super::unpack::{Place, Stop, Unpacker};
use super::{Found, Placement};

/// What may come before the first member of a model's zip, as padding does in a `.task` file.
const MAX_PREFIX_BYTES: u64 = 64;

impl Unpacker<'_, '_> {
    /// What comes before `start` has been looked at already. `file` is what `reader` reads, if it is on disk.
    pub fn zip(
        &mut self,
        path: &str,
        reader: impl Read + Seek,
        file: Option<&File>,
        start: u64,
        depth: u32,
    ) -> Result<(), Stop> {
        let depth = self.quota.descend(depth)?;
        let mut archive = ZipArchive::new(reader)?;
        if archive.has_duplicate_names() {
            let cause = "it has two members of one name, and readers differ on which counts".to_owned();
            self.report(Found::Unreadable { path: path.to_owned(), cause })?;
        }
        let app = App::of(path, &mut archive);
        let (mut links, mut listed) = (Links::default(), Vec::new());
        for index in 0..archive.len() {
            let entry = archive.by_index_raw(index)?;
            let (name, size, is_link) = (plain(entry.name_raw()), entry.size(), entry.is_symlink());
            let data_start = entry.data_start().unwrap_or(entry.header_start());
            listed.push(entry.header_start()..data_start.saturating_add(entry.compressed_size()));
            let stored_at = (entry.compression() == CompressionMethod::Stored).then_some(data_start);
            drop(entry);

            let path = format!("{path}!{name}");
            self.quota.count_entry(&path)?;
            self.quota.expand(size)?;
            if is_link {
                let mut target = Vec::new();
                archive.by_index(index)?.take(MAX_PATH_BYTES + 1).read_to_end(&mut target)?;
                let target = String::from_utf8_lossy(&target);
                self.quota.count_path(&target)?;
                links.add_symlink(&name, &path, &target);
            } else if !(name.ends_with('/') && size == 0) {
                links.add_file(&name, &path);
                let placement = app.as_ref().map_or(Placement::Loose, |app| app.placement(&name, stored_at));
                let place = Place { placement, on_disk: file.zip(stored_at), ..Place::member(&path, size, depth) };
                self.member(&path, |this| this.sized(place, archive.by_index(index)?, size))?;
            }
        }
        self.report_links(&links)?;

        let mut reader = archive.into_inner();
        listed.sort_by_key(|range| range.start);
        let (mut from, end) = (start, reader.seek(SeekFrom::End(0))?);
        for range in listed.into_iter().chain(std::iter::once(end..end)) {
            self.unlisted(path, &mut reader, from..range.start, depth)?;
            from = from.max(range.end);
        }
        Ok(())
    }

    /// Unpackers that read a zip from its start take every member there is, whatever the directory says.
    fn unlisted(
        &mut self,
        path: &str,
        reader: &mut (impl Read + Seek),
        mut range: Range<u64>,
        depth: u32,
    ) -> Result<(), Stop> {
        // The usual gap is the few bytes that repeat a member's sizes.
        while let length @ 25.. = range.end.saturating_sub(range.start) {
            reader.seek(SeekFrom::Start(range.start))?;
            let mut rest = reader.by_ref().take(length);
            let Some(found) = embedded::find(&mut rest, self.quota)? else { break };
            let left = rest.limit().saturating_add(found.start.len() as u64);
            let start = range.end.saturating_sub(left);
            reader.seek(SeekFrom::Start(start))?;
            let mut rest = reader.by_ref().take(left);
            let name = found.start.starts_with(ZIP_MEMBER).then(|| embedded::zip_member_name(&found.start));
            let Some(name) = name.flatten() else {
                return self.stream(Place::member(path, left, depth), &mut rest);
            };
            let path = format!("{path}!{}", plain(name.as_bytes()));
            self.quota.count_entry(&path)?;
            let read = read_zipfile_from_stream(&mut rest).map_err(Stop::from).and_then(|entry| {
                let entry = entry.ok_or(ZipError::FileNotFound)?;
                let size = entry.size();
                self.quota.expand(size)?;
                self.sized(Place::member(&path, size, depth), entry, size)
            });
            // This is also how a zip looks that is cut short, and ends in the directory of one that it holds.
            if let Err(Stop::Unreadable(cause)) = read {
                return Err(Stop::Unreadable(format!("its directory leaves out {name}, and {cause}")));
            }
            read?;
            range.start = reader.stream_position()?;
        }
        Ok(())
    }

    /// A member that has more than the `size` that it states would show only its start.
    fn sized(&mut self, place: Place, entry: impl Read, size: u64) -> Result<(), Stop> {
        let mut entry = entry.take(size.saturating_add(1));
        self.stream(place, &mut entry)?;
        io::copy(&mut entry, &mut io::sink())?;
        if entry.limit() == 1 { Ok(()) } else { Err(io::Error::other("it is not of the size that it states").into()) }
    }
}

fn plain(name: &[u8]) -> String {
    String::from_utf8_lossy(name).replace('\\', "/")
}

/// Refuses a truncated zip that ends in the directory of another, which is stored inside it.
pub fn open_zip<R: Read + Seek>(mut reader: R) -> ZipResult<ZipArchive<R>> {
    reader.rewind()?;
    let first_member = memchr::memmem::find(&head(&mut reader)?, ZIP_MEMBER);
    let archive = ZipArchive::new(reader)?;
    if archive.offset() > MAX_PREFIX_BYTES || first_member.is_some_and(|at| (at as u64) < archive.offset()) {
        return Err(ZipError::InvalidArchive("its directory leaves part of it out".into()));
    }
    Ok(archive)
}
