//! The images and the speech that artifacts are judged on, and how a bundle stores them. `CREDITS.md` has their sources.

pub mod mel;
pub mod noise;

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use modelcut_io::Error;
use modelcut_manifests::export::ImageSize;
use modelcut_manifests::smoke::Media;
use modelcut_media::{Audio, Framing, Image};

use crate::checks::finding::{Finding, Halt};

pub const CAT: (&str, &[u8]) = ("the photograph of a cat", include_bytes!("cat.jpg"));

/// In colour and in grey, square and wide.
pub const PHOTOGRAPHS: [(&str, &[u8]); 6] = [
    CAT,
    ("the photograph of a cup of coffee", include_bytes!("coffee.jpg")),
    ("the photograph of a rocket", include_bytes!("rocket.jpg")),
    ("the photograph of an astronaut", include_bytes!("astronaut.jpg")),
    ("the grey photograph of a photographer", include_bytes!("photographer.jpg")),
    ("the grey photograph of coins", include_bytes!("coins.jpg")),
];

pub const SIGN: (&str, &[u8]) = ("the coloured sign", include_bytes!("sign.png"));
pub const NOTICE: (&str, &[u8]) = ("the printed notice", include_bytes!("notice.png"));

pub const SPEECH: (&str, &[u8]) = ("the recording of Kennedy", include_bytes!("kennedy.ogg"));
pub const SPOKEN_WORDS: &str =
    "And so, my fellow Americans, ask not what your country can do for you. Ask what you can do for your country.";

pub const RED_CIRCLE: &str = "the 768x768 image of a red circle on white";

pub fn red_circle() -> Image {
    const SIDE: usize = 768;
    let is_inside = |x: usize, y: usize| x.abs_diff(SIDE / 2).pow(2) + y.abs_diff(SIDE / 2).pow(2) <= (SIDE / 3).pow(2);
    Image::draw(ImageSize { height: SIDE, width: SIDE }, |x, y| if is_inside(x, y) { [255, 0, 0] } else { [255; 3] })
}

pub fn store_image(name: &str, image: &Image) -> Result<Media, Error> {
    Ok(Media { name: name.to_owned(), base64: BASE64_STANDARD.encode(image.to_png()?) })
}

pub fn store_audio(name: &str, audio: &Audio) -> Result<Media, Error> {
    Ok(Media { name: name.to_owned(), base64: BASE64_STANDARD.encode(audio.to_wav()?) })
}

pub fn image(stored: &Media) -> Result<Image, Error> {
    Image::decode(&stored.name, &bytes(stored)?)
}

pub fn audio(stored: &Media) -> Result<Audio, Error> {
    Audio::decode(&stored.name, &bytes(stored)?)
}

fn bytes(stored: &Media) -> Result<Vec<u8>, Error> {
    BASE64_STANDARD.decode(&stored.base64).map_err(|error| Error::new(&stored.name, error, "copy the bundle again"))
}

/// Whether the settings that ship in `folder` frame an image as the checkpoint's did.
pub fn check_framing(folder: &Path, example: Option<&Media>, expected: &str) -> Result<Finding, Halt> {
    let size = image(example.ok_or_else(Halt::no_cases)?)?.size();
    Ok(match Framing::read(folder, size)?.to_string() {
        found if found == expected => Finding::pass(format!("images are {found}")),
        found => Finding::fail(format!("the bundle has images {found}, and the checkpoint {expected}")),
    })
}
