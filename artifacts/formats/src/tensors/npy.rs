//! NumPy's `.npy` format: a line of Python that states the type and the shape, and then the values.

use modelcut_manifests::smoke::Array;
use safetensors::Dtype;

use super::element::Element;

pub const MAGIC: &[u8] = b"\x93NUMPY";

const TYPES: [(&str, Dtype); 9] = [
    ("b1", Dtype::BOOL),
    ("u1", Dtype::U8),
    ("i1", Dtype::I8),
    ("i2", Dtype::I16),
    ("i4", Dtype::I32),
    ("i8", Dtype::I64),
    ("f2", Dtype::F16),
    ("f4", Dtype::F32),
    ("f8", Dtype::F64),
];

pub fn read(bytes: &[u8]) -> Result<Array, String> {
    let (header, data) = split(bytes).ok_or("it is cut short, or is no .npy file")?;
    let field = |key: &str| Some(header.split_once(&format!("'{key}':"))?.1.trim_start());
    let stated = field("descr").and_then(|rest| rest.strip_prefix('\'')?.split('\'').next()).unwrap_or("a record");
    let code = stated.get(1..).unwrap_or_default();
    let dtype = TYPES.iter().find(|it| it.0 == code).map(|it| it.1);
    let element = Element::find(|element| Some(element.dtype) == dtype);
    let element =
        element.ok_or_else(|| format!("its type is {stated:?}, and not a float, a signed integer, uint8 or bool"))?;
    let sizes = field("shape").and_then(|rest| rest.strip_prefix('(')?.split(')').next());
    let sizes = sizes.map(|sizes| sizes.split(',').map(str::trim).filter(|size| !size.is_empty()));
    let shape: Vec<usize> =
        sizes.and_then(|sizes| sizes.map(|size| size.parse().ok()).collect()).ok_or("it states no shape")?;

    let width = element.dtype.bitsize() / 8;
    if shape.iter().try_fold(width, |bytes, &size| bytes.checked_mul(size)) != Some(data.len()) {
        return Err(format!("its {} bytes of values do not fill the shape {shape:?}", data.len()));
    }
    let mut data = data.to_vec();
    if stated.starts_with('>') {
        data.chunks_mut(width).for_each(<[u8]>::reverse);
    }
    let values = (element.decode)(&data);
    let is_transposed = field("fortran_order").is_some_and(|rest| rest.starts_with("True"));
    Ok(Array { values: if is_transposed { in_rows(&values, &shape) } else { values }, shape })
}

pub fn write(array: &Array, element: &Element) -> Result<Vec<u8>, String> {
    let code = TYPES.iter().find(|it| it.1 == element.dtype).ok_or(format!("NumPy has no {}", element.name))?.0;
    let sizes = String::from_iter(array.shape.iter().map(|size| format!("{size}, ")));
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    // The values begin at a multiple of 64 bytes, of which the magic, the version and the length take 10.
    let length = (header.len() + 11).next_multiple_of(64) - 10;
    let header = format!("{header:0$}\n", length - 1);
    let values = element.bytes(&array.values).map_err(|value| format!("{value} is no {}", element.name))?;
    Ok([MAGIC, &[1, 0], &(length as u16).to_le_bytes(), header.as_bytes(), &values].concat())
}

fn split(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = match *bytes.strip_prefix(MAGIC)? {
        [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        _ => return None,
    };
    let (header, data) = rest.split_at_checked(length as usize)?;
    Some((str::from_utf8(header).ok()?, data))
}

/// From the order in which the first index varies fastest, which is how NumPy saves a transposed array.
fn in_rows(values: &[f64], shape: &[usize]) -> Vec<f64> {
    let source =
        |index| shape.iter().rev().fold((index, 0), |(rest, at), size| (rest / size, at * size + rest % size)).1;
    (0..values.len()).map(|index| values[source(index)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(header: &str, values: &[u8]) -> Vec<u8> {
        [MAGIC, &[1, 0, header.len() as u8, 0], header.as_bytes(), values].concat()
    }

    #[test]
    fn a_transposed_or_big_endian_array_has_the_values_that_numpy_shows() {
        let transposed = file("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }", &[1, 4, 2, 5, 3, 6]);
        assert_eq!(read(&transposed), Ok(Array::new([2, 3], [1, 2, 3, 4, 5, 6])));
        let scalar = file("{'descr': '>i2', 'fortran_order': False, 'shape': (), }", &[1, 2]);
        assert_eq!(read(&scalar), Ok(Array::new([], [258])));
    }

    #[test]
    fn a_cut_file_a_pickle_and_a_huge_shape_are_refused() {
        let whole = write(&Array::new([2], [1, 2]), Element::find(|it| it.name == "fp32").unwrap()).unwrap();
        assert!(read(&whole).is_ok() && (0..whole.len()).all(|end| read(&whole[..end]).is_err()));
        assert!(read(&file("{'descr': '|O', 'shape': (1,), }", &[0])).unwrap_err().contains("\"|O\""));
        assert!(read(&file("{'descr': '<f4', 'shape': (4611686018427387904, 4), }", &[])).is_err());
    }
}
