//! The results of calibration as bytes, in this machine's order, and back.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use modelcut_io::Digest;

use crate::ir::WeightId;
use crate::math::Matrix;
use crate::quant::Encoded;

pub trait Packed: Sized {
    fn pack(&self, out: &mut dyn Write) -> io::Result<()>;

    /// It trusts the lengths that it reads, since a store gives only intact files.
    fn unpack(input: &mut dyn Read) -> io::Result<Self>;
}

impl Packed for usize {
    fn pack(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&self.to_ne_bytes())
    }

    fn unpack(input: &mut dyn Read) -> io::Result<Self> {
        let mut bytes = [0; _];
        input.read_exact(&mut bytes).map(|()| Self::from_ne_bytes(bytes))
    }
}

/// Those that are written as they lie in memory.
macro_rules! plain {
    ($($number:ty),*) => {$(
        impl Packed for Vec<$number> {
            fn pack(&self, out: &mut dyn Write) -> io::Result<()> {
                self.len().pack(out).and_then(|()| out.write_all(bytemuck::cast_slice(self)))
            }

            fn unpack(input: &mut dyn Read) -> io::Result<Self> {
                let mut values = vec![<$number>::default(); usize::unpack(input)?];
                input.read_exact(bytemuck::cast_slice_mut(&mut values)).map(|()| values)
            }
        }
    )*};
}
plain!(u8, u32, f32);

impl<T: Packed> Packed for Vec<T> {
    fn pack(&self, out: &mut dyn Write) -> io::Result<()> {
        self.len().pack(out).and_then(|()| self.iter().try_for_each(|item| item.pack(out)))
    }

    fn unpack(input: &mut dyn Read) -> io::Result<Self> {
        (0..usize::unpack(input)?).map(|_| T::unpack(input)).collect()
    }
}

impl<K: Packed + Ord, V: Packed> Packed for BTreeMap<K, V> {
    fn pack(&self, out: &mut dyn Write) -> io::Result<()> {
        self.len().pack(out)?;
        self.iter().try_for_each(|(key, value)| key.pack(out).and_then(|()| value.pack(out)))
    }

    fn unpack(input: &mut dyn Read) -> io::Result<Self> {
        Vec::<(K, V)>::unpack(input).map(Self::from_iter)
    }
}

impl Packed for WeightId {
    fn pack(&self, out: &mut dyn Write) -> io::Result<()> {
        self.0.pack(out)
    }

    fn unpack(input: &mut dyn Read) -> io::Result<Self> {
        usize::unpack(input).map(Self)
    }
}

impl Packed for () {
    fn pack(&self, _: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }

    fn unpack(_: &mut dyn Read) -> io::Result<Self> {
        Ok(())
    }
}

impl<A: Packed, B: Packed> Packed for (A, B) {
    fn pack(&self, out: &mut dyn Write) -> io::Result<()> {
        self.0.pack(out).and_then(|()| self.1.pack(out))
    }

    fn unpack(input: &mut dyn Read) -> io::Result<Self> {
        Ok((A::unpack(input)?, B::unpack(input)?))
    }
}

impl Packed for Digest {
    fn pack(&self, out: &mut dyn Write) -> io::Result<()> {
        self.to_string().into_bytes().pack(out)
    }

    fn unpack(input: &mut dyn Read) -> io::Result<Self> {
        String::from_utf8_lossy(&Vec::unpack(input)?).parse().map_err(io::Error::other)
    }
}

impl Packed for Matrix {
    fn pack(&self, out: &mut dyn Write) -> io::Result<()> {
        (self.columns(), self.values().len()).pack(out)?;
        out.write_all(bytemuck::cast_slice(self.values()))
    }

    fn unpack(input: &mut dyn Read) -> io::Result<Self> {
        Ok(Self::new(usize::unpack(input)?, Vec::unpack(input)?))
    }
}

impl Packed for Encoded {
    fn pack(&self, out: &mut dyn Write) -> io::Result<()> {
        self.data.pack(out).and_then(|()| self.scales.pack(out))
    }

    fn unpack(input: &mut dyn Read) -> io::Result<Self> {
        Ok(Self { data: Vec::unpack(input)?, scales: Vec::unpack(input)? })
    }
}
