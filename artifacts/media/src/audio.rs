//! WAV, FLAC, MP3 and Ogg Vorbis files, at any rate and with any number of channels, read as 16 kHz mono.

use std::borrow::Cow;
use std::io::Cursor;
use std::ops::RangeInclusive;
use std::path::Path;

use hound::{SampleFormat, WavSpec, WavWriter};
use modelcut_io::Error;
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler, SincInterpolationParameters};
use symphonia::core::errors::Error as Fault;
use symphonia::core::formats::TrackType;
use symphonia::core::formats::probe::Hint;
use symphonia::core::io::{MediaSourceStream, ReadOnlySource};

/// Samples a second, as speech models take them.
pub const SAMPLE_RATE: usize = 16_000;

const RATES: RangeInclusive<usize> = 1000..=768_000;
const MAX_MINUTES: usize = 120;
/// Two frames. Encoders differ in whether they count the one that holds the header.
const MP3_SLACK: u64 = 2 * 1152;

#[derive(Clone, Debug, PartialEq)]
pub struct Audio {
    /// From -1 to 1, at [`SAMPLE_RATE`].
    pub samples: Vec<f32>,
}

impl Audio {
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::decode(&path.display().to_string(), &crate::file::read_file(path)?)
    }

    /// The format is told from the bytes. `name` is what errors call them.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        let (samples, rate) = mono(bytes).map_err(|fault| match fault {
            Fault::Unsupported(_) => {
                Error::new(name, "not WAV, FLAC, MP3 or Ogg Vorbis audio", "convert it to one of those formats")
            }
            Fault::LimitError(TOO_LONG) => {
                Error::new(name, format!("longer than the limit of {MAX_MINUTES} minutes"), "cut it into parts")
            }
            fault => Error::new(name, format!("the audio is damaged or cut short: {fault}"), "save or copy it again"),
        })?;
        if samples.is_empty() {
            return Err(Error::new(name, "holds no audio", "check that this is the file you meant"));
        }
        let unusable = |cause| Error::new(name, cause, "save it as a 16-bit WAV file at 16 kHz");
        if !samples.iter().all(|sample| sample.is_finite()) {
            return Err(unusable("a sample is a NaN or an infinity".to_owned()));
        }
        match rate {
            SAMPLE_RATE => Ok(Self { samples }),
            _ => resample(&samples, rate).map(|samples| Self { samples }).map_err(|error| unusable(error.to_string())),
        }
    }

    pub fn seconds(&self) -> f64 {
        self.samples.len() as f64 / SAMPLE_RATE as f64
    }

    pub fn to_wav(&self) -> Result<Vec<u8>, Error> {
        to_wav(&self.samples, SAMPLE_RATE)
    }
}

/// A mono file of 16-bit samples.
pub fn to_wav(samples: &[f32], rate: usize) -> Result<Vec<u8>, Error> {
    let spec = WavSpec { channels: 1, sample_rate: rate as u32, bits_per_sample: 16, sample_format: SampleFormat::Int };
    let mut file = Cursor::new(Vec::new());
    let written = WavWriter::new(&mut file, spec).and_then(|mut writer| {
        samples.iter().try_for_each(|sample| writer.write_sample((sample * 32768.0).round() as i16))?;
        writer.finalize()
    });
    written.map_err(|error| Error::new("the WAV file", error, "make less sound at a time")).map(|()| file.into_inner())
}

const TOO_LONG: &str = "too long";

/// A WAV file that was written to a pipe claims gigabytes, as its writer could not go back. This puts that right.
fn with_lengths(bytes: &[u8]) -> Cow<'_, [u8]> {
    let header = bytes.get(..bytes.len().min(4096)).filter(|header| header.starts_with(b"RIFF")).unwrap_or_default();
    let mut chunks = header.array_windows::<8>().enumerate();
    match chunks.find(|(_, chunk)| chunk.starts_with(b"data")) {
        Some((data, &[.., a, b, c, d]))
            if u64::from(u32::from_le_bytes([a, b, c, d])) > crate::file::MAX_FILE_BYTES =>
        {
            let mut bytes = bytes.to_vec();
            for chunk in [0, data] {
                let (header, rest) = bytes[chunk..].split_at_mut(8);
                header[4..].copy_from_slice(&(rest.len() as u32).to_le_bytes());
            }
            bytes.into()
        }
        _ => bytes.into(),
    }
}

/// The mean of the channels, and its rate.
fn mono(bytes: &[u8]) -> Result<(Vec<f32>, usize), Fault> {
    // If it could seek, the reader would guess a length for an MP3 file that states none.
    let source = ReadOnlySource::new(Cursor::new(with_lengths(bytes)));
    let stream = MediaSourceStream::new(Box::new(source), Default::default());
    let mut file =
        symphonia::default::get_probe().probe(&Hint::new(), stream, Default::default(), Default::default())?;
    let track = file
        .default_track(TrackType::Audio)
        .and_then(|track| Some((track.id, track.num_frames, track.codec_params.as_ref()?.audio()?)));
    let (track, stated, parameters) = track.ok_or(Fault::Unsupported("no audio track"))?;
    let rate = parameters.sample_rate.map(|rate| rate as usize).filter(|rate| RATES.contains(rate));
    let rate = rate.ok_or(Fault::DecodeError("the sample rate is not between 1 and 768 kHz"))?;
    let mut decoder = symphonia::default::get_codecs().make_audio_decoder(parameters, &Default::default())?;

    let (mut samples, mut frames) = (Vec::new(), Vec::<f32>::new());
    while let Some(packet) = file.next_packet()? {
        if packet.track_id != track {
            continue;
        }
        let decoded = decoder.decode(&packet)?;
        decoded.copy_to_vec_interleaved(&mut frames);
        let channels = decoded.num_planes().max(1);
        samples.extend(frames.chunks(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32));
        if samples.len() > rate.saturating_mul(MAX_MINUTES * 60) {
            return Err(Fault::LimitError(TOO_LONG));
        }
    }
    if stated.is_some_and(|stated| stated.saturating_sub(MP3_SLACK) > samples.len() as u64) {
        return Err(Fault::DecodeError("it is shorter than its header says"));
    }
    Ok((samples, rate))
}

fn resample(samples: &[f32], rate: usize) -> Result<Vec<f32>, Box<dyn std::error::Error>> {
    let (ratio, filter) = (SAMPLE_RATE as f64 / rate as f64, SincInterpolationParameters::default());
    let mut resampler = Async::<f32>::new_sinc(ratio, 1.0, &filter, 4096, 1, FixedAsync::Input)?;
    let input = InterleavedSlice::new(samples, 1, samples.len())?;
    Ok(resampler.process_all(&input, samples.len(), None)?.take_data())
}
