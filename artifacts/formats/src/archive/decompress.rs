//! Streams of compressed bytes, to their last frame and with their checksums checked.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::{DeflateDecoder, GzDecoder, ZlibDecoder};
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zlib,
    Deflate,
    Zstd,
    Bzip2,
}

impl Compression {
    pub fn decoder<'a>(self, input: impl Read + 'a) -> Box<dyn Read + 'a> {
        let input = BufReader::with_capacity(1 << 16, input);
        match self {
            Self::Gzip => Box::new(Gzip(Some(GzDecoder::new(input)))),
            Self::Zlib => Box::new(Single(ZlibDecoder::new(input), ZlibDecoder::get_mut)),
            Self::Deflate => Box::new(Single(DeflateDecoder::new(input), DeflateDecoder::get_mut)),
            Self::Zstd => Box::new(Zstd { input, frame: FrameDecoder::new(), in_frame: false }),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
        }
    }
}

/// Whether anything but zeros is left.
fn has_more(input: &mut impl BufRead) -> io::Result<bool> {
    while let zeros @ 1.. = input.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
        input.consume(zeros);
    }
    Ok(!input.fill_buf()?.is_empty())
}

/// A decoder of one stream, and the way to its input. Alone, it would pass over whatever follows that stream.
struct Single<D, R>(D, fn(&mut D) -> &mut R);

impl<D: Read, R: BufRead> Read for Single<D, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() && has_more(self.1(&mut self.0))? => Err(io::Error::other("more follows its end")),
            count => Ok(count),
        }
    }
}

/// The library's own reader takes the zeros that pad a file to a whole block for a damaged member.
struct Gzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            if let Some(mut input) = self.0.take().map(GzDecoder::into_inner)
                && has_more(&mut input)?
            {
                self.0 = Some(GzDecoder::new(input));
            }
        }
        Ok(0)
    }
}

/// The library's own reader stops after one frame, which would hide the rest, and checks no checksum.
struct Zstd<R> {
    input: R,
    frame: FrameDecoder,
    in_frame: bool,
}

impl<R: BufRead> Zstd<R> {
    fn start_frame(&mut self) -> io::Result<()> {
        match self.frame.reset(&mut self.input) {
            Ok(()) => self.in_frame = true,
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                if io::copy(&mut self.input.by_ref().take(length.into()), &mut io::sink())? < length.into() {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            Err(error) => return Err(io::Error::other(error)),
        }
        Ok(())
    }
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if !self.in_frame {
                if self.input.fill_buf()?.is_empty() {
                    return Ok(0);
                }
                self.start_frame()?;
            } else if self.frame.can_collect() > 0 {
                return self.frame.read(buffer);
            } else if !self.frame.is_finished() {
                self.frame
                    .decode_blocks(&mut self.input, BlockDecodingStrategy::UptoBlocks(1))
                    .map_err(io::Error::other)?;
            } else if self
                .frame
                .get_checksum_from_data()
                .is_some_and(|sum| Some(sum) != self.frame.get_calculated_checksum())
            {
                return Err(io::Error::other("a zstd frame does not match its checksum"));
            } else {
                self.in_frame = false;
            }
        }
    }
}
