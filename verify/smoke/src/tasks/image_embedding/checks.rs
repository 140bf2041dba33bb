//! What a model that turns an image into one vector must do with its cases.

use super::calls::forward;
use super::cases::{ImageCases, comparable};
use crate::prelude::*;

pub struct Test<'a> {
    session: Session,
    /// Holds the settings that ship beside the artifact.
    folder: &'a Path,
    suite: &'a ImageCases,
    repeats: usize,
    pub outputs: Comparison,
    times: Vec<Duration>,
}

impl<'a> Test<'a> {
    /// `joined_as` is as for a [`Comparison`].
    pub fn run<'b: 'a>(
        test: &mut SmokeTest<'b>,
        session: Session,
        suite: &'a ImageCases,
        joined_as: Option<&'static str>,
    ) -> Self {
        let (folder, outputs) = (&*test.subject.folder, Comparison::new(test.result.floors, joined_as));
        let mut this = Self { session, folder, suite, repeats: test.repeats, outputs, times: Vec::new() };
        let steps: [Step<Self>; _] = [
            (check::PREPROCESSOR, Self::preprocessor),
            (check::OUTPUTS, Self::outputs),
            (check::COSINE, |test| test.outputs.cosine()),
            (check::CONTRAST, |test| Ok(test.outputs.contrast())),
            (check::MAGNITUDE, |test| test.outputs.magnitude()),
            (check::REPEATABLE, Self::repeatable),
        ];
        test.steps(&mut this, &steps);
        test.measure(this.outputs.quality, &this.session, 0, &this.times);
        this
    }

    /// The output for a case of the user's, if that is an image.
    pub fn answer(&mut self, input: &Input) -> Result<Option<Vec<f32>>, Halt> {
        let Input::Image { image, question: None } = input else { return Ok(None) };
        Ok(Some(forward(&mut self.session, &media::image(image)?)?.values))
    }

    fn preprocessor(&mut self) -> Result<Finding, Halt> {
        media::check_framing(self.folder, self.suite.cases.first().map(|case| &case.image), &self.suite.framing)
    }

    fn outputs(&mut self) -> Result<Finding, Halt> {
        for case in &self.suite.cases {
            let found = self.call(&case.image)?;
            if let Some(expected) = &case.expected {
                self.outputs.add(&case.image.name, found, expected)?;
            }
        }
        Ok(Finding::pass(format!("finite for {} images", self.suite.cases.len())))
    }

    /// The first image again, after all the others, so that stale memory would show.
    fn repeatable(&mut self) -> Result<Finding, Halt> {
        let image = &self.suite.cases.first().ok_or_else(Halt::no_cases)?.image;
        let first = self.outputs.pairs.first().ok_or_else(Halt::no_cases)?.found.clone();
        repeat(&image.name, &first, self.repeats, &[], || self.call(image))
    }

    fn call(&mut self, image: &Media) -> Result<Vec<f32>, Halt> {
        let output = comparable(&mut self.session, &media::image(image)?, self.suite.is_relative).on(&image.name)?;
        self.times.push(output.elapsed);
        Ok(output.values)
    }
}

pub fn check_signature(file: &Contents, ImageSize { height, width }: ImageSize, values: usize) -> Verdict {
    signatures::check(file, &[format!("forward(fp32[1, 3, {height}, {width}]) -> fp32[1, {values}]")], |_| Vec::new())
}
