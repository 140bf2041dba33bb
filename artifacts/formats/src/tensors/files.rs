//! Reads and writes the files in which people keep tensors.

use std::fs::File;
use std::io::{Cursor, Read, Write};
use std::path::Path;

use modelcut_io::{AtPath, Error, one_line};
use modelcut_manifests::smoke::Array;
use safetensors::SafeTensors;
use safetensors::tensor::TensorView;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::element::Element;
use super::npy;
use crate::archive::open_zip;

/// Far above any input of a model for a phone.
const MAX_BYTES: u64 = 1 << 28;
const TOO_LARGE: &str = "it is larger than the limit of 256 MiB";

type Failure = Box<dyn std::error::Error>;

/// The tensors of a `.npz` or `.safetensors` file by their names, or that of a `.npy` file with an empty name.
pub fn read(path: &Path) -> Result<Vec<(String, Array)>, Error> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).at(path)?;
    let hint = "save it with `numpy.save`, `numpy.savez` or `safetensors`";
    parse(&bytes).map_err(|cause| Error::new(path.display(), one_line(&cause.to_string()), hint))
}

fn parse(bytes: &[u8]) -> Result<Vec<(String, Array)>, Failure> {
    if bytes.len() as u64 > MAX_BYTES {
        Err(TOO_LARGE.into())
    } else if bytes.starts_with(npy::MAGIC) {
        Ok(vec![(String::new(), npy::read(bytes)?)])
    } else if bytes.starts_with(b"PK\x03\x04") {
        let (mut archive, mut room) = (open_zip(Cursor::new(bytes))?, MAX_BYTES);
        let indices = 0..archive.len();
        let member = |index| {
            let (entry, mut bytes) = (archive.by_index(index)?, Vec::new());
            let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
            room = room.checked_sub(entry.take(room + 1).read_to_end(&mut bytes)? as u64).ok_or(TOO_LARGE)?;
            let array = npy::read(&bytes).map_err(|cause| format!("{name}: {cause}"))?;
            Ok((name.strip_suffix(".npy").unwrap_or(&name).to_owned(), array))
        };
        indices.map(member).collect()
    } else {
        let file = SafeTensors::deserialize(bytes).map_err(|_| "it is no whole .npy, .npz or .safetensors file")?;
        let mut tensors = file.tensors();
        tensors.sort_by(|a, b| a.0.cmp(&b.0));
        let named =
            |(name, view): (String, _)| Ok((name.clone(), array(&view).map_err(|cause| format!("{name}: {cause}"))?));
        tensors.into_iter().map(named).collect()
    }
}

pub fn array(view: &TensorView) -> Result<Array, String> {
    let element = Element::find(|element| element.dtype == view.dtype());
    let element = element.ok_or_else(|| format!("its type, {:?}, cannot be read", view.dtype()))?;
    Ok(Array { shape: view.shape().to_vec(), values: (element.decode)(view.data()) })
}

/// One array for each of `inputs`. Arrays that NumPy left unnamed go by their order, and a lone one to a lone input.
pub fn in_order(mut named: Vec<(String, Array)>, inputs: &[&str]) -> Result<Vec<Array>, String> {
    let is_lone = named.len() == 1 && inputs.len() == 1;
    let given = Vec::from_iter(named.iter().map(|(name, _)| name.clone()));
    let take = |(index, input): (usize, &&str)| {
        let at = named.iter().position(|(name, _)| name == input || *name == format!("arr_{index}") || is_lone);
        let lacking =
            || format!("has no tensor for the input {input:?}; it has {given:?}, and the model takes {inputs:?}");
        at.map(|at| named.remove(at).1).ok_or_else(lacking)
    };
    inputs.iter().enumerate().map(take).collect()
}

/// The bytes of a file that holds `tensors`, in the format that `path` ends in.
pub fn encode(path: &Path, tensors: &[(&str, &Array, &Element)]) -> Result<Vec<u8>, Error> {
    let encode = || -> Result<Vec<u8>, Failure> {
        match (path.extension().unwrap_or_default().to_ascii_lowercase().to_str(), tensors) {
            (Some("npy"), [(_, array, element)]) => Ok(npy::write(array, element)?),
            (Some("npz"), _) => {
                let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
                for (name, array, element) in tensors {
                    archive.start_file(format!("{name}.npy"), SimpleFileOptions::default())?;
                    archive.write_all(&npy::write(array, element)?)?;
                }
                Ok(archive.finish()?.into_inner())
            }
            (Some("safetensors"), _) => {
                let bytes = tensors.iter().map(|(_, array, element)| element.bytes(&array.values));
                let bytes =
                    bytes.collect::<Result<Vec<_>, _>>().map_err(|value| format!("{value} does not fit its type"))?;
                let views = tensors.iter().zip(&bytes).map(|((name, array, element), bytes)| {
                    TensorView::new(element.dtype, array.shape.clone(), bytes).map(|view| (*name, view))
                });
                Ok(safetensors::serialize(views.collect::<Result<Vec<_>, _>>()?, None)?)
            }
            _ => Err("its name ends in no format that can hold these tensors".into()),
        }
    };
    encode().map_err(|cause| {
        Error::new(path.display(), cause, "end its name in .npz or .safetensors, or for one tensor in .npy")
    })
}
