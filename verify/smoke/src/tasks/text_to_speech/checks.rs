//! What a speech synthesizer must do with its cases.

use modelcut_manifests::export::Synthesizer;

use super::cases::{Reading, Take, USUAL, duration_error};
use super::chunks::LONGEST_TAGGED;
use super::speaker::{Manner, Speaker};
use super::spectrogram::Spectrogram;
use crate::prelude::*;

/// How many times longer or shorter, and louder or softer, a voice's own noise may make a sentence.
const NOISE_ALLOWANCE: f64 = 2.0;

pub fn run(test: &mut SmokeTest, mut session: Session, kind: &Synthesizer, speaker: &dyn Speaker) -> Result<(), Abort> {
    let (readings, floors, rate): (Vec<Reading>, _, _) = (test.subject.suite()?, test.result.floors, kind.rate());
    let (mut takes, mut times, repeats) = (Vec::new(), Vec::new(), test.repeats);

    App::ALL.into_iter().for_each(|app| test.check(CheckName::of_app(app), || Ok(fit(app, kind))));
    test.check(check::TOKENIZER, || {
        for Reading { line, parts, .. } in &readings {
            if speaker.read(&line.text, line.language.as_deref(), &mut Vec::new())? != *parts {
                return Ok(Finding::fail(format!(
                    "the bundle's files give other ids than the source's, on {}",
                    line.name
                )));
            }
        }
        Ok(Finding::pass(format!("the source's ids for {} texts", readings.len())))
    });
    test.check(check::OUTPUTS, || {
        for reading @ Reading { line, parts, samples, .. } in &readings {
            if matches!(*kind, Synthesizer::Piper { max_samples, .. } if *samples > max_samples * parts.len()) {
                return Err(Halt::on(&line.name, "the speech outlasts the file's bound; raise `frames` under `dims`"));
            }
            let Output { values, elapsed } = speaker.speak(&mut session, parts, line.manner).on(&line.name)?;
            takes.push(Take::new(reading, values, rate));
            times.push(elapsed);
        }
        let seconds = takes.iter().map(|take| take.sound.len()).sum::<usize>() as f64 / rate as f64;
        Ok(Finding::pass(format!("{seconds:.1} s of finite sound for {} texts", takes.len())))
    });
    let (worst, error) = (takes.iter().max_by(|a, b| a.mel_db.total_cmp(&b.mel_db)), duration_error(&takes));
    let usual = || takes.get(USUAL).ok_or_else(Halt::no_cases);
    test.check(check::MEL, || {
        let verdicts = [usual()?.judge(floors), worst.ok_or_else(Halt::no_cases)?.judge(floors)];
        Ok(verdicts.into_iter().collect::<Result<Vec<_>, _>>().map(|mut passed| passed.remove(1)).into())
    });
    test.check(check::DURATION, || {
        let ceiling = floors.max_duration_error.unwrap_or(0.0);
        let detail = format!("{:.2}% (ceiling {:.2}%) from the reference's", error * 100.0, ceiling * 100.0);
        Ok(Finding::judge(error <= ceiling, detail))
    });
    test.check(check::REPEATABLE, || {
        let Take { expected: Reading { line, parts, .. }, sound, .. } = takes.first().ok_or_else(Halt::no_cases)?;
        let again = || Ok(speaker.speak(&mut session, parts, line.manner).on(&line.name)?.values);
        repeat(&line.name, sound, repeats, &[], again)
    });
    if let Synthesizer::Piper { .. } = kind {
        test.check(CheckName::new("noise"), || with_noise(speaker, &mut session, usual()?));
    }
    let quality = worst
        .filter(|_| test.halted_at.is_none())
        .map(|it| Quality::Sound { mel_db: it.mel_db, duration_error: error });
    test.measure(quality, &session, 0, times.get(USUAL..=USUAL).unwrap_or_default());
    if let Ok(Take { expected, spectrogram, .. }) = usual() {
        let picture = |it: &Spectrogram| it.picture(&expected.spectrogram);
        let alt = "A mel spectrogram: time runs to the right, and pitch upwards";
        test.show(&expected.line.name, (&picture(&expected.spectrogram), alt), (&picture(spectrogram), alt))?;
    }
    test.user_cases(|input| {
        let Input::Text(text) = input else { return Ok(None) };
        let parts = speaker.read(text, None, &mut Vec::new())?;
        let sound = speaker.speak(&mut session, &parts, Manner { is_steady: true, ..Manner::default() })?.values;
        let is_audible = Spectrogram::of(&sound, rate).is_audible();
        Ok(Some(Answer::Seconds(if is_audible { sound.len() as f64 / rate as f64 } else { 0.0 })))
    });
    Ok(())
}

/// An app calls Piper with noise, which the comparison with the reference leaves out.
fn with_noise(speaker: &dyn Speaker, session: &mut Session, steady: &Take) -> Result<Finding, Halt> {
    let Reading { line, parts, .. } = steady.expected;
    let sound = speaker.speak(session, parts, Manner { is_steady: false, ..line.manner }).on(&line.name)?.values;
    let sound = Vec::from_iter(sound.into_iter().skip_while(|&sample| sample == 0.0));
    let longer = sound.len() as f64 / steady.sound.len().max(1) as f64;
    let louder = length(&sound) / length(&steady.sound) / longer.sqrt();
    let is_near = [longer, louder].iter().all(|ratio| (1.0 / NOISE_ALLOWANCE..=NOISE_ALLOWANCE).contains(ratio));
    let detail =
        format!("with the voice's own noise, {} is {longer:.2} times as long and {louder:.2} as loud", line.name);
    Ok(Finding::judge(is_near, detail))
}

fn fit(app: App, kind: &Synthesizer) -> Finding {
    match (kind, app) {
        (Synthesizer::Piper { .. }, _) => {
            Finding::not_run("the app has no module for Piper; call this file as a plain model")
        }
        (Synthesizer::Supertonic { .. }, App::V0_9) => Finding::not_run("this version has no module for Supertonic"),
        (Synthesizer::Supertonic { max_ids, .. }, App::V0_10) => Finding::judge(
            *max_ids >= LONGEST_TAGGED,
            format!("it sends up to {LONGEST_TAGGED} characters at a time, and the files take {max_ids}"),
        ),
    }
}
