//! What planus leaves undone of a FlatBuffer.

/// Finishes it with `identifier` after the root offset, and `header` after that.
///
/// The header's length must be a multiple of 8, or the tables would lose their alignment.
pub fn finish<T>(
    mut builder: planus::Builder,
    root: impl planus::WriteAsOffset<T>,
    identifier: &[u8; 4],
    header: &[u8],
) -> Vec<u8> {
    // planus can write an identifier, but puts it before the root offset, where no reader looks.
    let (offset, tables) = builder.finish(root, None).split_at(4);
    let inserted = [identifier, header, &[0; 4]].concat();
    let offset = u32::from_le_bytes([offset[0], offset[1], offset[2], offset[3]]) + inserted.len() as u32;
    [&offset.to_le_bytes(), &inserted[..], tables].concat()
}
