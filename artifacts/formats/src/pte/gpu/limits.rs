//! Finds tensors that a mobile GPU cannot hold. The backend does not check, so the result is a crash or nonsense.

use super::graph::{Graph, Storage, Tensor};
use super::operators::{Family, temporaries};

/// Adreno's and PowerVR's `maxImageDimension3D`.
pub const TEXTURE_3D: u64 = 2048;
/// The `maxImageDimension2D` of current phones.
pub const TEXTURE_2D: u64 = 16_384;
/// The `maxStorageBufferRange` that Vulkan guarantees, and that Adreno does not exceed.
pub const BUFFER_BYTES: u64 = 1 << 27;

/// One line for each flaw, in the order of the calls.
pub fn flaws(graph: &Graph) -> impl Iterator<Item = String> {
    graph.calls.iter().flat_map(|call| {
        let tensors = graph.tensors_of(call);
        let hidden = temporaries(&call.operator, &tensors);
        let mut flaws: Vec<String> = tensors.iter().copied().chain(&hidden).filter_map(oversized).collect();
        if Family::of(&call.operator) == Family::Lookup {
            flaws.extend(scrambled_lookup(&tensors));
        }
        flaws
    })
}

fn oversized(tensor: &Tensor) -> Option<String> {
    let (extent, bytes) = (tensor.extents().into_iter().max()?, tensor.dense_bytes());
    let texture = |limit: u64, kind: &str| {
        (extent > limit).then(|| format!("is a {kind} texture {extent} texels long, and the limit is {limit}"))
    };
    let flaw = match tensor.storage {
        // Whatever it ends up in, a constant passes through a buffer.
        _ if tensor.is_constant() || tensor.storage == Storage::Buffer => {
            (bytes > BUFFER_BYTES).then(|| format!("is a buffer of {bytes} bytes, and the limit is {BUFFER_BYTES}"))
        }
        Storage::Texture2d => texture(TEXTURE_2D, "2-D"),
        _ => texture(TEXTURE_3D, "3-D"),
    };
    flaw.map(|flaw| format!("the tensor {} {flaw}", describe(tensor)))
}

/// The official exporter answers a table that is too tall for a texture with a layout that the shader ignores.
fn scrambled_lookup(tensors: &[&Tensor]) -> Option<String> {
    let [table, ids, result] = tensors else { return None };
    let has_own_shader = ids.storage != Storage::Buffer && ids.packed == 2;
    (result.storage != Storage::Buffer && result.packed != 0 && !has_own_shader).then(|| {
        let tall = if table.size(1) > TEXTURE_2D { format!(" has over {TEXTURE_2D} rows and") } else { String::new() };
        format!(
            "the table {}{tall} is looked up into a texture that is not packed by width, \
             which gives wrong rows and no error (ExecuTorch issue 22333)",
            describe(table)
        )
    })
}

fn describe(tensor: &Tensor) -> String {
    // No real tensor has more dimensions; a damaged one must not fill the screen.
    format!("{}{:?}", tensor.dtype.name(), tensor.dims.iter().take(8).collect::<Vec<_>>())
}
