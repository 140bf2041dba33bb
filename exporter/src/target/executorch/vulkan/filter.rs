//! Filters in the forms that the backend computes rightly. It checks none, so any other is filled out with zeros.

use std::fs::File;
use std::io;

use modelcut_formats::pte::gpu::TEXTURE_2D;
use modelcut_formats::pte::write::{Blob, ProgramFile};

use super::kind::THREADS_IN_LINE;
use crate::ir::{Conv, Weight, WeightId, Window};
use crate::quant::{Encoded, encoded_bytes};
use crate::target::executorch::Store;
use crate::target::executorch::store::Repacked;

#[derive(Clone, Copy)]
pub struct Filter {
    /// As the graph has it, and as the backend is given it.
    given: Conv,
    pub conv: Conv,
    inputs: usize,
    outputs: usize,
    pub is_depthwise: bool,
}

impl Filter {
    /// For a result of so many `texels`.
    pub fn new(given: Conv, weight: &Weight, texels: usize) -> Self {
        let sizes = given.windows.map(|it| it.size);
        let (inputs, outputs) = (weight.columns / (sizes[0] * sizes[1]) * given.groups, weight.rows);
        let has_shader =
            is_tiled(&given) || (given.windows.iter().all(|it| it.stride == it.dilation) && texels <= THREADS_IN_LINE);
        let is_depthwise = given.transposed.is_none() && [inputs, outputs] == [given.groups; 2] && has_shader;
        let conv = match given.transposed {
            // That shader knows no groups and no dilation.
            Some(_) => {
                let windows = given.windows.map(|it| Window { size: it.span(), dilation: 1, ..it });
                Conv { windows, groups: 1, ..given }
            }
            None if is_depthwise => given,
            // Nor does the pointwise one know groups, and the general one counts them in whole texels.
            None => {
                let fills_texels = |groups: usize| [inputs, outputs].iter().all(|it| it.is_multiple_of(4 * groups));
                let is_sound = |&groups: &usize| given.groups.is_multiple_of(groups) && fills_texels(groups);
                Conv { groups: (1..=given.groups).rfind(is_sound).filter(|_| sizes != [1; 2]).unwrap_or(1), ..given }
            }
        };
        Self { given, conv, inputs, outputs, is_depthwise }
    }

    /// In PyTorch's order.
    pub fn shape(&self) -> [usize; 4] {
        let [height, width] = self.conv.windows.map(|it| it.size);
        match (self.conv.transposed, self.inputs, self.outputs) {
            (Some(_), inputs, outputs) => [inputs, outputs, height, width],
            // A second input keeps the backend from taking it to be depthwise.
            (None, 1, 1) if !self.is_depthwise => [1, 2, height, width],
            (None, inputs, outputs) => [outputs, inputs / self.conv.groups, height, width],
        }
    }

    /// Whether the 2-D texture that any of the shaders makes of it fits.
    pub fn fits(&self) -> bool {
        let [first, second, height, width] = self.shape();
        let (inputs, outputs) = if self.conv.transposed.is_some() { (first, second) } else { (second, first) };
        let [inputs, outputs] = [inputs, outputs].map(|it| it.div_ceil(4));
        let sides = [4 * inputs * width, outputs * height, 4 * outputs, inputs * height * width];
        sides.iter().all(|&side| side as u64 <= TEXTURE_2D)
    }

    pub fn place(self, id: WeightId, store: &mut Store) -> Blob {
        let weight = &store.quantized.model.weights[id];
        let (elements, bytes) =
            (self.shape().iter().product::<usize>(), encoded_bytes(1, 1, store.quantized.plan.of(id)).0);
        if self.conv.transposed.is_none() && elements as u64 == weight.count() {
            return store.place(id).data;
        }
        let blob = store.program.reserve(elements as u64 * bytes);
        store.repacked.insert(id, Box::new(Refilled { filter: self, blob, bytes: bytes as usize, given: Vec::new() }));
        blob
    }

    /// The given weight that belongs at this place of [`Self::shape`], if any does.
    fn source(&self, place: usize) -> Option<usize> {
        let [_, seconds, height, width] = self.shape();
        let (first, second) = (place / (width * height * seconds), place / (width * height) % seconds);
        let (output, input) = match self.conv.transposed {
            Some(_) => (second, first),
            None => (first, first / (self.outputs / self.conv.groups) * seconds + second),
        };
        let inputs = self.inputs / self.given.groups;
        let mut source = (input / inputs == output / (self.outputs / self.given.groups))
            .then_some(output * inputs + input % inputs)?;
        for (axis, at) in [place / width % height, place % width].into_iter().enumerate() {
            let given = self.given.windows[axis];
            let step = given.dilation / self.conv.windows[axis].dilation;
            source = at.is_multiple_of(step).then_some(source * given.size + at / step)?;
        }
        Some(source)
    }
}

/// Whether, if it is depthwise, it has a shader for its size.
pub fn is_tiled(conv: &Conv) -> bool {
    matches!(conv.windows.map(|it| it.size), [3, 3] | [5, 5])
}

/// A filter that is written once all its rows are encoded.
struct Refilled {
    filter: Filter,
    blob: Blob,
    /// Of one weight.
    bytes: usize,
    given: Vec<u8>,
}

impl Repacked for Refilled {
    fn append(&mut self, encoded: &Encoded, file: &mut ProgramFile<&File>) -> io::Result<()> {
        let Self { filter, blob, bytes, .. } = *self;
        let places: usize = filter.given.windows.iter().map(|it| it.size).product();
        self.given.extend(&encoded.data);
        if self.given.len() < filter.outputs * filter.inputs / filter.given.groups * places * bytes {
            return Ok(());
        }
        let (given, mut filled) =
            (std::mem::take(&mut self.given), vec![0; filter.shape().iter().product::<usize>() * bytes]);
        for (place, weight) in filled.chunks_mut(bytes).enumerate() {
            if let Some(source) = filter.source(place) {
                weight.copy_from_slice(&given[source * bytes..][..bytes]);
            }
        }
        file.append(blob, &filled)
    }
}
