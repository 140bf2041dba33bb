//! What a detector of speech must do with its cases.

use std::ops::Range;

use modelcut_manifests::export::Detector;

use super::cases::{Agreement, VoiceCases};
use super::detector;
use super::segments::{self, Rules};
use crate::prelude::*;

/// The recording has pauses and applause. A detector may also hold on for a moment after the last word.
const MIN_FOUND: f64 = 0.4;
const MAX_INVENTED: f64 = 0.25;
/// For rounding in a narrow type.
const SLACK: f32 = 0.01;

pub fn run(test: &mut SmokeTest, mut session: Session, detector: Detector) -> Result<(), Abort> {
    let (cases, floors): (VoiceCases, _) = (test.subject.suite()?, test.result.floors);
    let (scene, rules) = (media::audio(&cases.scene)?.samples, detector::rules(detector));
    let whole = cases.clips.first().ok_or_else(Halt::no_cases)?;
    let (mut outputs, mut times, repeats) = (Comparison::new(floors, None), Vec::new(), test.repeats);

    test.check(check::OUTPUTS, || {
        for clip in &cases.clips {
            let heard = detector::listen(detector, &mut session, &clip.cut(&scene)).on(&clip.name)?;
            if let Some(value) = heard.values.iter().find(|it| !(-SLACK..=1.0 + SLACK).contains(*it)) {
                return Err(Halt::on(&clip.name, format!("{value} is no probability; end the graph with a softmax")));
            }
            times.push(heard.elapsed);
            outputs.add(&clip.name, heard.values, &clip.expected)?;
        }
        Ok(Finding::pass(format!("a probability for each {} ms of {} recordings", rules.frame_ms, cases.clips.len())))
    });
    let (agreement, found) = (Agreement::of(rules, &outputs.pairs), outputs.pairs.first().map(|pair| &pair.found[..]));
    test.check(check::SPEECH, || Ok(speech(rules, found.unwrap_or_default(), &cases.spoken)));
    test.check(check::FRAMES, || Ok(agreement.frames(floors).into()));
    test.check(check::BOUNDARIES, || Ok(agreement.boundaries(floors).into()));
    test.check(check::REPEATABLE, || {
        let again = || Ok(detector::listen(detector, &mut session, &scene).on(&whole.name)?.values);
        repeat(&whole.name, found.unwrap_or_default(), repeats, &[], again)
    });
    let quality = Quality::Frames { f1: agreement.f1, shift_ms: agreement.shift_ms };
    test.measure(test.halted_at.is_none().then_some(quality), &session, 0, times.get(..1).unwrap_or_default());
    if let Some(found) = found {
        let alt = "The probability of speech over time, with the segments shaded";
        test.show(&whole.name, (&plot(rules, &whole.expected), alt), (&plot(rules, found), alt))?;
    }
    App::ALL.into_iter().for_each(|app| test.check(CheckName::of_app(app), || Ok(fit(app, detector))));
    test.user_cases(|input| {
        let Input::Audio { audio, .. } = input else { return Ok(None) };
        let heard = detector::listen(detector, &mut session, &media::audio(audio)?.samples)?;
        Ok(Some(Answer::Speech(segments::seconds(&rules.segments(&heard.values)))))
    });
    Ok(())
}

/// An export can be true to a graph whose classes are not in the app's order. This asks no reference.
fn speech(rules: Rules, probabilities: &[f32], spoken: &Range<usize>) -> Finding {
    let (segments, spoken_ms) = (rules.segments(probabilities), spoken.len().max(1));
    let inside = segments::overlap(&segments, std::slice::from_ref(spoken));
    let outside = segments.iter().map(Range::len).sum::<usize>() - inside;
    let silent_ms = (probabilities.len() * rules.frame_ms).saturating_sub(spoken_ms).max(1);
    let (found, invented) = (inside as f64 / spoken_ms as f64, outside as f64 / silent_ms as f64);
    let [a, b, c, d] = [found, MIN_FOUND, invented, MAX_INVENTED].map(|share| format!("{:.0}%", share * 100.0));
    let detail = format!("takes {a} of the recording for speech (floor {b}), and {c} of the silence (ceiling {d})");
    Finding::judge(found >= MIN_FOUND && invented <= MAX_INVENTED, detail)
}

fn fit(app: App, detector: Detector) -> Finding {
    let Detector::Fsmn { max_frames, fft, .. } = detector else {
        return Finding::not_run("the app's voice activity module keeps no state; call this file as a plain model");
    };
    let (most, width) =
        if app == App::V0_9 { (Detector::USUAL_FRAMES, Detector::USUAL_FFT) } else { (max_frames, fft) };
    let calls = format!("it sends {} to {most} frames of {width} values", Detector::MIN_FRAMES);
    match most <= max_frames && width == fft {
        true => Finding::pass(calls),
        false => Finding::fail(format!("{calls}, and the file takes up to {max_frames} of {fft}")),
    }
}

fn plot(rules: Rules, probabilities: &[f32]) -> Image {
    let (size, segments) = (ImageSize { height: 120, width: 480 }, rules.segments(probabilities));
    Image::draw(size, |x, y| {
        let frame = x * probabilities.len() / size.width;
        let is_below =
            probabilities.get(frame).is_some_and(|it| it * size.height as f32 > (size.height - y) as f32 - 0.5);
        match (is_below, segments.iter().any(|it| it.contains(&(frame * rules.frame_ms)))) {
            (true, true) => [31, 119, 180],
            (true, false) => [150, 150, 150],
            (false, true) => [214, 232, 246],
            (false, false) => [255; 3],
        }
    })
}
