//! What the tasks that take an image say of it, and of the graph that they adapt.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::shape::DimRange;
use crate::reading::vocabulary::vocabulary;

vocabulary! {
    /// How an image is brought to a detector's size.
    Resize, "way to resize" {
        Stretch = "stretch",
        /// In proportion, and centred.
        Letterbox = "letterbox",
    }
}

vocabulary! {
    /// What a detector's graph gives, after its batch dimension.
    DetectionHead, "head" {
        /// Logits `[Q,C+1]` of a softmax whose last class is no object, and centres and sizes `[Q,4]` from 0 to 1.
        Detr = "detr" | "yolos",
        /// The same with `C` logits, each of a sigmoid.
        RfDetr = "rf-detr" | "rt-detr" | "d-fine",
        /// `[A,5+C]`: the centre and size in pixels, the probability of an object, and that of each class.
        Yolov5 = "yolov5" | "yolov7",
        /// `[4+C,A]`: the centre and size in pixels, and the probability of each class.
        Yolov8 = "yolov8" | "yolov9" | "yolo11",
        /// `[N,6]`: the corners in pixels, the score and the class.
        Yolov10 = "yolov10" | "yolo26",
        /// Corners in pixels `[N,4]`, scores `[N]` and classes `[N]`, which may come in any order if they are integers.
        Boxes = "boxes",
    }
}

/// The inputs that an OCR file takes, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OcrSizes {
    pub page_height: DimRange,
    pub page_width: DimRange,
    pub line_height: usize,
    pub line_width: DimRange,
}

impl OcrSizes {
    /// Of the two graphs, and the methods that they become.
    pub const ROLES: [&str; 2] = ["detect", "recognize"];
    /// The columns of a line for which the recognizer gives one character, as the app demands.
    pub const STRIDE: usize = 8;
}

/// A model takes `(byte * scale - mean) / std` for each channel, in its own order of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PixelScaling {
    pub scale: f32,
    pub mean: [f32; 3],
    pub std: [f32; 3],
    pub is_bgr: bool,
}

impl PixelScaling {
    /// From 0 to 1.
    pub const UNIT: Self = Self { scale: 1.0 / 255.0, mean: [0.0; 3], std: [1.0; 3], is_bgr: false };
    /// From -1 to 1.
    pub const SIGNED: Self = Self { mean: [0.5; 3], std: [0.5; 3], ..Self::UNIT };
    pub const IMAGENET: Self = Self { mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], ..Self::UNIT };
}
