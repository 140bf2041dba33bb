//! What an OCR file must do with its cases.

use modelcut_formats::settings::{self, CHARSET};
use modelcut_manifests::export::OcrSizes;

use super::cases::{self, OcrCases, Page};
use super::reading::{Methods, Reader, Reading};
use crate::prelude::*;
use crate::tasks::images::results::{check_names, image_of};

const OTHER_OCR: &str = "0.9 cannot call this file: its OCR takes a CRAFT detector and a CRNN recognizer, in two files";

struct Test<'a> {
    session: Session,
    folder: &'a Path,
    suite: &'a OcrCases,
    /// With the characters that ship.
    reader: Reader<'a>,
    floors: Floors,
    repeats: usize,
    sign: Image,
    maps: Comparison,
    /// How far the recognizer is from the reference, at each step of each width.
    divergences: Vec<(Vec<f64>, usize)>,
    readings: Vec<Output<Reading>>,
    quality: Option<Quality>,
}

pub fn run(test: &mut SmokeTest, session: Session, sizes: OcrSizes) -> Result<(), Abort> {
    let (suite, folder, floors): (OcrCases, _, _) = (test.subject.suite()?, &*test.subject.folder, test.result.floors);
    let charset: Vec<String> = settings::json(folder, CHARSET)?;
    let mut this = Test {
        session,
        folder,
        suite: &suite,
        reader: Reader { sizes, charset: &charset },
        floors,
        repeats: test.repeats,
        sign: media::image(&suite.pages.first().ok_or_else(Halt::no_cases)?.image)?,
        maps: Comparison::new(floors, Some("the detector's maps together")),
        divergences: Vec::new(),
        readings: Vec::new(),
        quality: None,
    };
    let steps: [Step<Test>; _] = [
        (check::LABELS, |test| check_names(test.folder, CHARSET, &test.suite.charset)),
        (check::OUTPUTS, Test::outputs),
        (check::COSINE, |test| test.maps.cosine()),
        (check::MAGNITUDE, |test| test.maps.magnitude()),
        (check::DIVERGENCE, Test::divergence),
        (CheckName::of_app(App::V0_9), |_| Ok(Finding::not_run(OTHER_OCR))),
        (CheckName::of_app(App::V0_10), Test::pages),
        (check::CHARACTERS, Test::characters),
        (check::REPEATABLE, Test::repeatable),
    ];
    test.steps(&mut this, &steps);
    test.measure(this.quality, &this.session, 0, &Vec::from_iter(this.readings.iter().map(|it| it.elapsed)));
    for (Page { image: stored, expected }, Output { values: found, .. }) in suite.pages.iter().zip(&this.readings) {
        let image = media::image(stored)?;
        test.show(
            &stored.name,
            (&expected.picture(&image), &expected.text()),
            (&found.picture(&image), &found.text()),
        )?;
    }
    test.user_cases(|input| {
        let Some(image) = image_of(input)? else { return Ok(None) };
        Ok(Some(Answer::Words(this.reader.read_with(&mut this.session, &image)?.values.text())))
    });
    Ok(())
}

impl Test<'_> {
    fn outputs(&mut self) -> Result<Finding, Halt> {
        let mut methods = Methods::new(&mut self.session, self.reader.charset.len());
        for (size, expected) in &self.suite.maps {
            self.maps.add(&size.to_string(), cases::map(&mut methods, &self.sign, *size)?, expected)?;
        }
        for (size, expected) in &self.suite.lines {
            let steps = cases::steps(&mut methods, &self.sign, *size)?;
            let each = expected.iter().zip(&steps).map(|(expected, logits)| divergence(expected, logits));
            self.divergences.push((each.collect(), size.width));
        }
        let pages = Vec::from_iter(self.suite.maps.iter().map(|(size, _)| size.to_string())).join(", ");
        let lines = Vec::from_iter(self.suite.lines.iter().map(|(size, _)| size.to_string())).join(", ");
        Ok(Finding::pass(format!("finite and of the app's shapes, for pages of {pages} and lines of {lines}")))
    }

    fn divergence(&mut self) -> Result<Finding, Halt> {
        let each = self.divergences.iter().map(|(steps, width)| (mean(steps), width));
        let (worst, width) = each.max_by(|a, b| a.0.total_cmp(&b.0)).ok_or_else(Halt::no_cases)?;
        let kl = mean(&Vec::from_iter(self.divergences.iter().flat_map(|(steps, _)| steps).copied()));
        let ceiling = self.floors.max_kl.unwrap_or(0.0);
        let [all, one] = [(kl, ceiling), (worst, ceiling * SHORT_ALLOWANCE)]
            .map(|(kl, most)| format!("{} (ceiling {})", nats(kl), nats(most)));
        let detail = format!("the recognizer's mean KL is {all}, and {one} at a width of {width}");
        Ok(Finding::judge(kl <= ceiling && worst <= ceiling * SHORT_ALLOWANCE, detail))
    }

    fn pages(&mut self) -> Result<Finding, Halt> {
        for Page { image, .. } in &self.suite.pages {
            self.readings.push(self.reader.read_with(&mut self.session, &media::image(image)?).on(&image.name)?);
        }
        let lines: usize = self.readings.iter().map(|reading| reading.values.lines.len()).sum();
        Ok(Finding::judge(lines > 0, format!("finds and reads {lines} lines on {} pages", self.readings.len())))
    }

    fn characters(&mut self) -> Result<Finding, Halt> {
        let pairs = self.readings.iter().zip(&self.suite.pages).map(|(found, page)| (&found.values, &page.expected));
        let (error_rate, verdict) = compare(pairs, self.floors);
        self.quality = Some(Quality::Characters { error_rate });
        Ok(verdict.into())
    }

    /// Both methods at their usual size again, after their largest, so that stale memory would show.
    fn repeatable(&mut self) -> Result<Finding, Halt> {
        let ((page, _), (line, _)) = self.suite.maps.get(1).zip(self.suite.lines.get(1)).ok_or_else(Halt::no_cases)?;
        let mut methods = Methods::new(&mut self.session, self.reader.charset.len());
        let mut both = || {
            let steps = cases::steps(&mut methods, &self.sign, *line)?;
            Ok([cases::map(&mut methods, &self.sign, *page)?, steps.concat()].concat())
        };
        let mut first: Vec<f32> = both()?;
        let map = &self.maps.pairs[1].found;
        first[..map.len()].copy_from_slice(map);
        repeat("a page and a line", &first, self.repeats, &[], both)
    }
}

/// The character error rate of each reading against the reference's, all together.
pub fn compare<'a>(pairs: impl Iterator<Item = (&'a Reading, &'a Reading)>, floors: Floors) -> (f64, Verdict) {
    let (mut errors, mut total, mut example) = (0, 0, None);
    for (found, expected) in pairs.map(|(found, expected)| (found.text(), expected.text())) {
        errors += strsim::levenshtein(&found, &expected);
        total += expected.chars().count();
        let differing =
            found.lines().chain([""]).zip(expected.lines().chain([""])).find(|(found, expected)| found != expected);
        example = example.or(differing.map(|(a, b)| format!("; it reads {} for {}", excerpt(a, 60), excerpt(b, 60))));
    }
    if total == 0 {
        return (1.0, Err("the graphs themselves read nothing; check their roles, `mean` and `std`".to_owned()));
    }
    let (rate, ceiling) = (errors as f64 / total as f64, floors.max_cer.unwrap_or(0.0));
    let figures = format!("{:.2}% (ceiling {:.2}%)", rate * 100.0, ceiling * 100.0);
    let detail =
        format!("{errors} of the reference's {total} characters differ, {figures}{}", example.unwrap_or_default());
    (rate, if rate <= ceiling { Ok(detail) } else { Err(detail) })
}
