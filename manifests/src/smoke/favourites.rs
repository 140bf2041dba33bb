//! When a model's first choice is judged, by the smoke test and by tuning alike.

/// A token is a clear favourite where it is so much likelier than the second, in nats.
pub const TOKEN_LEAD: f32 = 0.5;
/// The same for a class. With so few inputs, one near tie would be a large share.
pub const CLASS_LEAD: f32 = 1.0;
/// With fewer classes, one input's logits can all be near zero, where their direction is noise, so all are joined.
pub const FEWEST_CLASSES: usize = 32;
