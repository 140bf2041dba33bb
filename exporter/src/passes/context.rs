//! What a pass works on, and all that it knows of the target.

use modelcut_io::progress::Progress;

use crate::calibrate::{Calibration, Shared};
use crate::quant::Quantized;

pub struct Context<'a> {
    pub quantized: &'a mut Quantized,
    pub calibration: &'a mut Calibration,
    pub shared: Shared<'a>,
    pub progress: &'a dyn Progress,
    /// Otherwise the runtime has a graph of its own, and the file has no place for a new node.
    pub stores_graph: bool,
    /// Whether the target rounds the inputs of int8 layers.
    pub rounds_activations: bool,
}
