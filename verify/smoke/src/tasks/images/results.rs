//! The photographs and labels of tasks that find things in images, and how `run` answers with a picture.

use modelcut_formats::settings;
use modelcut_io::one_line;
use modelcut_manifests::export::Resize;
use modelcut_media::Filter;

use crate::prelude::*;

/// Has the reference make a `case` of each photograph, as the app would bring it to this size.
pub fn cases<T>(
    (size, resize): (ImageSize, Resize),
    progress: &dyn Progress,
    mut case: impl FnMut(Media, &Image) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    let bar = progress.start("Computing the reference", Some(media::PHOTOGRAPHS.len() as u64), Unit::Steps);
    let case = |&(name, bytes): &(&str, &[u8])| {
        let image = Image::decode(name, bytes)?.resized(size, resize, Filter::Linear);
        case(media::store_image(name, &image)?, &image).inspect(|_| bar.advance(1))
    };
    media::PHOTOGRAPHS.iter().map(case).collect()
}

/// A file for the model's folder.
pub fn companion(name: &str, contents: impl Into<Json>) -> (String, Vec<u8>) {
    (name.to_owned(), format!("{}\n", contents.into()).into_bytes())
}

/// Whether the list that ships as `file` is the source's.
pub fn check_names(folder: &Path, file: &str, expected: &[String]) -> Result<Finding, Halt> {
    let found: Vec<String> = settings::json(folder, file)?;
    Ok(match found.iter().zip(expected).find(|(found, expected)| found != expected) {
        Some((found, expected)) => Finding::fail(format!("{file} says {found:?} for {expected:?}")),
        None => Finding::judge(
            found.len() == expected.len(),
            format!("{file} lists {} of the model's {}", found.len(), expected.len()),
        ),
    })
}

/// The image of a case of the user's, if that is what it has.
pub fn image_of(input: &Input) -> Result<Option<Image>, Error> {
    if let Input::Image { image, question: None } = input { media::image(image).map(Some) } else { Ok(None) }
}

// What `run` reports of one image.
#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Seen<T> {
    pub image: String,
    pub milliseconds: f64,
    #[serde(flatten)]
    pub found: T,
}

/// What the file finds in each of a person's images. `-o` gets the picture that `draw` makes of it.
pub fn run<T>(
    request: &Request,
    mut find: impl FnMut(&mut Session, &Image) -> Result<Output<T>, Failure>,
    draw: impl Fn(&Image, &T) -> Image,
) -> Result<Vec<Seen<T>>, RunError> {
    let Options { text, image, output, .. } = &request.options;
    match output {
        Some(output) if !output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("png")) => {
            return Err(Error::new(output.display(), "the picture is a PNG file", "end its name with .png").into());
        }
        Some(_) if text.len() + image.len() > 1 => {
            return Err(Error::of("--output takes the picture of one image", "pass one image at a time").into());
        }
        Some(_) => {}
        None => request.console.note("`-o FILE.png` also writes a picture of the result"),
    }
    let (mut session, files) = request.open()?;
    let seen = |(name, image): (String, Image)| {
        let Output { values: found, elapsed } = find(&mut session, &image)?;
        if output.is_some() {
            request.save(&draw(&image, &found).to_png()?)?;
        }
        Ok(Seen { image: name, milliseconds: elapsed.as_secs_f64() * 1e3, found })
    };
    files.images.into_iter().map(seen).collect()
}

impl<T> Seen<T> {
    /// The image's name and time stand before the first of `findings`.
    pub fn rows<const N: usize>(&self, findings: impl Iterator<Item = [String; N]>) -> Vec<Vec<String>> {
        let mut opening = Some([one_line(&self.image), format!("{:.1}", self.milliseconds)]);
        let mut row = |finding: &[String]| [&opening.take().unwrap_or_default(), finding].concat();
        let mut rows = Vec::from_iter(findings.map(|finding| row(&finding)));
        if rows.is_empty() {
            rows.push(row(&std::array::from_fn::<_, N, _>(|_| "-".to_owned())));
        }
        rows
    }
}

pub fn table(headings: &[&str], right: &'static [usize], rows: impl Iterator<Item = Vec<String>>) -> Shown {
    Shown::Table { rows: [headings.iter().map(|&it| it.to_owned()).collect()].into_iter().chain(rows).collect(), right }
}
