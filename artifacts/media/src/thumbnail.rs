//! An image made small enough to be kept in a record and shown in a page.

use image::codecs::jpeg::JpegEncoder;
use image::imageops::FilterType;
use modelcut_io::Error;

use super::Image;

const LONGEST_SIDE: u32 = 480;
const JPEG_QUALITY: u8 = 75;

impl Image {
    /// A PNG or a JPEG file, whichever is shorter: the one for a mask, and the other for a photograph.
    pub fn thumbnail(&self) -> Result<Vec<u8>, Error> {
        let small = match self.0.width().max(self.0.height()) {
            ..=LONGEST_SIDE => self.clone(),
            _ => Self(self.0.resize(LONGEST_SIDE, LONGEST_SIDE, FilterType::Triangle)),
        };
        let (png, mut jpeg) = (small.to_png()?, Vec::new());
        let is_written = small.0.write_with_encoder(JpegEncoder::new_with_quality(&mut jpeg, JPEG_QUALITY)).is_ok();
        Ok(if is_written && jpeg.len() < png.len() { jpeg } else { png })
    }
}
