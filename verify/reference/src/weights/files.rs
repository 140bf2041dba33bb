//! The tensors in safetensors files, and the form in which any tensor waits until it is needed.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use candle_core::{Device, Result, Tensor};
use modelcut_io::Error;
use safetensors::tensor::{Metadata, TensorInfo};

#[derive(Clone)]
pub struct Stored {
    file: Arc<File>,
    /// Where the file's header ends.
    base: u64,
    pub info: TensorInfo,
}

#[derive(Clone)]
pub struct Pending {
    /// About how many values it has.
    pub count: usize,
    /// The bytes of each, as it is loaded.
    pub width: usize,
    /// Whether it is computed from several tensors, which is done in fp32.
    pub is_computed: bool,
    pub load: Arc<dyn Fn() -> Result<Tensor> + Send + Sync>,
}

impl Stored {
    pub fn count(&self) -> usize {
        self.info.shape.iter().product()
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        let (start, end) = self.info.data_offsets;
        let mut bytes = vec![0; end - start];
        self.file.read_exact_at(&mut bytes, self.base + start as u64)?;
        Ok(bytes)
    }

    pub fn tensor(&self) -> Result<Tensor> {
        Tensor::from_raw_buffer(&self.bytes()?, self.info.dtype.try_into()?, &self.info.shape, &Device::Cpu)
    }
}

impl Pending {
    pub fn stored(stored: Stored) -> Self {
        let (count, width) = (stored.count(), stored.info.dtype.bitsize().div_ceil(8));
        Self { count, width, is_computed: false, load: Arc::new(move || stored.tensor()) }
    }

    pub fn computed(count: usize, load: impl Fn() -> Result<Tensor> + Send + Sync + 'static) -> Self {
        Self { count, width: size_of::<f32>(), is_computed: true, load: Arc::new(load) }
    }
}

/// Those of one file: a length, a header of that length, and the data.
pub fn list(path: &Path) -> std::result::Result<HashMap<String, Stored>, Error> {
    let read = || -> io::Result<_> {
        let (file, mut length) = (Arc::new(File::open(path)?), [0; 8]);
        (&*file).read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        let header: Metadata = serde_json::from_reader(io::BufReader::new((&*file).take(length)))?;
        let base = length.saturating_add(8);
        if file.metadata()?.len() != base.saturating_add(header.data_len() as u64) {
            return Err(io::Error::other("its length is not the one that its header implies"));
        }
        let stored =
            |(name, info): (String, &TensorInfo)| (name, Stored { file: file.clone(), base, info: info.clone() });
        Ok(header.tensors().into_iter().map(stored).collect())
    };
    read().map_err(|error| Error::new(path.display(), error, "download or save the checkpoint again"))
}
