//! From each frame's probability to stretches of speech, by the app's default rules, and how two such readings differ.

use std::ops::Range;

/// In milliseconds: how long speech or silence must last to count, and what is added at each end of a segment.
const MIN_SPEECH: usize = 250;
const MIN_SILENCE: usize = 100;
const PADDING: usize = 30;

/// What one model's probabilities mean.
#[derive(Clone, Copy)]
pub struct Rules {
    pub frame_ms: usize,
    pub threshold: f32,
}

impl Rules {
    /// In milliseconds.
    pub fn segments(self, probabilities: &[f32]) -> Vec<Range<usize>> {
        let (mut edges, mut start) = (Vec::new(), 0);
        for run in probabilities.chunk_by(|&a, &b| self.is_speech(a) == self.is_speech(b)) {
            let (is_speech, is_open) = (self.is_speech(run[0]), edges.len() % 2 == 1);
            if is_speech != is_open && run.len() > if is_speech { MIN_SPEECH } else { MIN_SILENCE } / self.frame_ms {
                edges.push(start);
            }
            start += run.len() * self.frame_ms;
        }
        let (end, mut segments) = (start, Vec::<Range<usize>>::new());
        for edges in edges.chunks(2) {
            let padded = edges[0].saturating_sub(PADDING)..edges.get(1).map_or(end, |last| end.min(last + PADDING));
            match segments.last_mut() {
                Some(last) if padded.start <= last.end => last.end = padded.end,
                _ => segments.push(padded),
            }
        }
        segments
    }

    /// Of the frames that are taken for speech.
    pub fn f1(self, found: &[f32], expected: &[f32]) -> f64 {
        let both = found.iter().zip(expected).filter(|&(&a, &b)| self.is_speech(a) && self.is_speech(b)).count();
        match found.iter().chain(expected).filter(|&&it| self.is_speech(it)).count() {
            0 => 1.0,
            either => 2.0 * both as f64 / either as f64,
        }
    }

    fn is_speech(self, probability: f32) -> bool {
        probability >= self.threshold
    }
}

pub fn overlap(these: &[Range<usize>], those: &[Range<usize>]) -> usize {
    these.iter().flat_map(|a| those.iter().map(|b| a.end.min(b.end).saturating_sub(a.start.max(b.start)))).sum()
}

/// The time that only one of them takes for speech.
pub fn disagreement(these: &[Range<usize>], those: &[Range<usize>]) -> usize {
    these.iter().chain(those).map(Range::len).sum::<usize>() - 2 * overlap(these, those)
}

pub fn seconds(segments: &[Range<usize>]) -> Vec<[f64; 2]> {
    segments.iter().map(|it| [it.start, it.end].map(|ms| ms as f64 / 1e3)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn speech_and_silence_count_once_they_have_lasted_as_long_as_the_app_waits() {
        let segments = |runs: &[usize]| {
            let frames = runs.iter().zip([0.59, 0.6].into_iter().cycle()).flat_map(|(&count, it)| vec![it; count]);
            seconds(&Rules { frame_ms: 10, threshold: 0.6 }.segments(&Vec::from_iter(frames)))
        };
        assert!(segments(&[50, 25, 50]).is_empty());
        assert_eq!(segments(&[50, 26, 50]), [[0.47, 0.79]]);
        assert_eq!(segments(&[1, 30, 10, 5, 11, 30, 4]), [[0.0, 0.49], [0.54, 0.91]]);
    }
}
