//! Pictures of shapes that cover each other. With sizes that follow a power law, they have the edges,
//! flat patches and spectrum of photographs (the "dead leaves" model), and need no data set.

use std::f32::consts::TAU;

use modelcut_manifests::export::ImageSize;
use modelcut_media::Image;
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

type Colour = [f32; 3];

/// `clutter` goes from 0, a few shapes on a plain ground, to 1.
pub fn draw(size: ImageSize, clutter: f32, random: &mut ChaCha8Rng) -> Image {
    let palette: Vec<Colour> = (0..6).map(|_| colour(random)).collect();
    let ground = if clutter < 0.3 { [245.0; 3] } else { palette[0] };
    let mut canvas = vec![ground; size.height * size.width];
    for _ in 0..20 + (1500.0 * clutter * clutter) as usize {
        let base = palette[random.random_range(0..palette.len())];
        let shade = random.random_range(0.6..1.3);
        paint(&mut canvas, size, base.map(|channel| channel * shade), random);
    }
    Image::draw(size, |x, y| {
        let grain = random.random_range(-6.0..6.0) * clutter;
        canvas[y * size.width + x].map(|channel| (channel + grain) as u8)
    })
}

/// Mostly dull, as real things are.
fn colour(random: &mut ChaCha8Rng) -> Colour {
    let (grey, tint) = (random.random_range(15.0..235.0), 130.0 * random.random::<f32>().powi(2) + 10.0);
    [(); 3].map(|()| grey + random.random_range(-tint..tint))
}

/// One ellipse or rectangle.
fn paint(canvas: &mut [Colour], size: ImageSize, colour: Colour, random: &mut ChaCha8Rng) {
    let side = size.height.min(size.width) as f32;
    let radius = side * (0.012 / libm::powf(random.random_range(1e-4..1.0), 0.6)).min(0.4);
    let is_upright = random.random_bool(0.3);
    let centre = [size.width, size.height].map(|length| random.random_range(0.0..length as f32));
    let radii = [1.5 * radius, radius * random.random_range(0.1..1.2f32)];
    let (sin, cos) = libm::sincosf(if is_upright { 0.0 } else { random.random_range(0.0..TAU) });
    let is_square = random.random_bool(0.35);
    // How much its brightness changes from end to end.
    let slope = random.random_range(-0.3..0.3f32);
    // The depth of its stripes, and their radians a pixel.
    let stripes = (random.random_range(-0.4..0.25f32).max(0.0), random.random_range(0.2..2.0f32));

    let reach = libm::hypotf(radii[0], radii[1]) + 1.0;
    let near = |centre: f32, length: usize| (centre - reach) as usize..((centre + reach) as usize).min(length);
    for y in near(centre[1], size.height) {
        for x in near(centre[0], size.width) {
            let (dx, dy) = (x as f32 - centre[0], y as f32 - centre[1]);
            let (along, across) = (dx * cos + dy * sin, dy * cos - dx * sin);
            let (u, v) = (along / radii[0], across / radii[1]);
            let distance = if is_square { u.abs().max(v.abs()) } else { (u * u + v * v).sqrt() };
            let cover = ((1.0 - distance) * radii[1] + 0.5).min(1.0);
            if cover > 0.0 {
                let light = 1.0 + slope * u + stripes.0 * libm::sinf(stripes.1 * across);
                for (old, new) in canvas[y * size.width + x].iter_mut().zip(colour) {
                    *old += cover * (new * light - *old);
                }
            }
        }
    }
}
