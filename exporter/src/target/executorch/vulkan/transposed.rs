//! A matrix with its inputs first, as the backend wants it for a transposed convolution or a batch of products.

use std::fs::File;
use std::io;

use modelcut_formats::pte::write::{Blob, ProgramFile};

use crate::ir::WeightId;
use crate::quant::{Encoded, encoded_bytes};
use crate::target::executorch::Store;
use crate::target::executorch::store::Repacked;

/// It is written once all its rows are encoded.
pub struct Transposed {
    blob: Blob,
    /// Of the whole, of a row, and of the window from one input to one output.
    bytes: [usize; 3],
    rows: Vec<u8>,
}

impl Transposed {
    /// For a window of so many `places`.
    pub fn place(id: WeightId, places: usize, store: &mut Store) -> Blob {
        let (weight, precision) = (&store.quantized.model.weights[id], store.quantized.plan.of(id));
        let bytes =
            [weight.count() as usize, weight.columns, places].map(|it| encoded_bytes(1, it, precision).0 as usize);
        let blob = store.program.reserve(bytes[0] as u64);
        store.repacked.insert(id, Box::new(Self { blob, bytes, rows: Vec::new() }));
        blob
    }
}

impl Repacked for Transposed {
    fn append(&mut self, encoded: &Encoded, file: &mut ProgramFile<&File>) -> io::Result<()> {
        let [whole, row, window] = self.bytes;
        self.rows.extend(&encoded.data);
        if self.rows.len() < whole {
            return Ok(());
        }
        let rows = std::mem::take(&mut self.rows);
        let of_input = |start: usize| rows.chunks(row).flat_map(move |row| &row[start..start + window]);
        file.append(self.blob, &Vec::from_iter((0..row).step_by(window).flat_map(of_input).copied()))
    }
}
