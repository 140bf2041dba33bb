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
            Self::Gzip => Box::new(Streams(Some(GzDecoder::new(input)), GzDecoder::into_inner, Some(GzDecoder::new))),
            Self::Zlib => Box::new(Streams(Some(ZlibDecoder::new(input)), ZlibDecoder::into_inner, None)),
            Self::Deflate => Box::new(Streams(Some(DeflateDecoder::new(input)), DeflateDecoder::into_inner, None)),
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

/// The library's decoder of one stream, the way to its input, and the way to go on if streams may follow each other.
///
/// Alone, it would pass over whatever follows, or take the zeros that pad a file to a whole block for damage.
struct Streams<D, R>(Option<D>, fn(D) -> R, Option<fn(R) -> D>);

impl<D: Read, R: BufRead> Read for Streams<D, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(stream, input_of, restart) = self;
        while let Some(decoder) = stream {
            let count = decoder.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            if let Some(mut input) = stream.take().map(*input_of)
                && has_more(&mut input)?
            {
                *stream = Some(restart.ok_or(io::Error::other("more follows its end"))?(input));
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
                let one_block = BlockDecodingStrategy::UptoBlocks(1);
                self.frame.decode_blocks(&mut self.input, one_block).map_err(io::Error::other)?;
            } else if ![None, self.frame.get_calculated_checksum()].contains(&self.frame.get_checksum_from_data()) {
                return Err(io::Error::other("a zstd frame does not match its checksum"));
            } else {
                self.in_frame = false;
            }
        }
    }
}
