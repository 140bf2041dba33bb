//! Reads what a function such as `ggml_version()` returns, from its instructions.
//!
//! Only a function that does nothing but return the address of a constant is understood.

use object::{Architecture, Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationTarget, Section};

use super::{Image, Symbol};

/// Longer than any version or commit.
const MAX_TEXT_BYTES: usize = 128;
/// More instructions than any getter has.
const MAX_INSTRUCTIONS: usize = 12;

/// The address that a getter returns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Load {
    /// Right once the code is linked.
    pub target: u64,
    /// Where in the function the linker writes the address.
    operands: Vec<u64>,
    /// What the instructions add to a symbol that the linker has yet to place, if they can say.
    addend: Option<i64>,
    /// What a relocation's addend takes off for being relative to the next instruction.
    bias: i64,
}

impl<'a> Image<'a> {
    /// The text that `function` returns, as a slice of the file.
    pub fn returned_text(&self, function: &Symbol) -> Option<&'a str> {
        let file = self.objects.get(function.object)?;
        let section_at =
            |address| file.sections().find(|section| is_loaded(section) && from(section, address).is_some());
        let code = match function.section {
            Some(index) => file.section_by_index(index).ok()?,
            None => section_at(function.address)?,
        };
        let instructions = from(&code, function.address)?;
        let load = match file.architecture() {
            Architecture::X86_64 => x86_64(instructions, function.address)?,
            Architecture::Aarch64 if file.is_little_endian() => arm64(instructions, function.address)?,
            _ => return None,
        };
        let (section, address) = if file.kind() == ObjectKind::Relocatable {
            let start = function.address.checked_sub(code.address())?;
            let mut places =
                load.operands.iter().map(|operand| relocated(file, &code, start.checked_add(*operand)?, &load));
            let first = places.next()??;
            let (index, address) = places.all(|place| place == Some(first)).then_some(first)?;
            (file.section_by_index(index).ok()?, address)
        } else {
            (section_at(load.target)?, load.target)
        };
        let bytes = from(&section, address)?;
        let text = bytes.get(..bytes.iter().take(MAX_TEXT_BYTES).position(|&byte| byte == 0)?)?;
        str::from_utf8(text).ok().filter(|text| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()))
    }
}

/// Sections that are not loaded, such as debug information, all claim address 0.
fn is_loaded(section: &Section) -> bool {
    section.address() != 0
}

/// The bytes of `section` from `address` on, if it has any there.
fn from<'a>(section: &Section<'a, '_>, address: u64) -> Option<&'a [u8]> {
    let offset = usize::try_from(address.checked_sub(section.address())?).ok()?;
    section.data().ok()?.get(offset..).filter(|bytes| !bytes.is_empty())
}

/// Where the relocation at `offset` in `code` points.
fn relocated(file: &object::File, code: &Section, offset: u64, load: &Load) -> Option<(object::SectionIndex, u64)> {
    let (_, relocation) = code.relocations().find(|(at, _)| *at == offset)?;
    match relocation.target() {
        RelocationTarget::Symbol(index) => {
            let symbol = file.symbol_by_index(index).ok()?;
            let addend = relocation.addend().checked_add(load.bias)?.checked_add(load.addend?)?;
            Some((symbol.section_index()?, symbol.address().checked_add_signed(addend)?))
        }
        // Mach-O lays out an object's sections, and writes such an address as if it were final.
        RelocationTarget::Section(index) => Some((index, load.target)),
        _ => None,
    }
}

/// Decodes `lea rax, [rip+disp]` or `mov eax, imm`, then `ret`, in a function at `address`.
pub fn x86_64(function: &[u8], address: u64) -> Option<Load> {
    let (mut rest, mut load) = (function, None);
    for _ in 0..MAX_INSTRUCTIONS {
        let at = function.len().abs_diff(rest.len()) as u64;
        rest = match *rest {
            // endbr64; push rbp; pop rbp; nop; mov rbp, rsp
            [0xf3, 0x0f, 0x1e, 0xfa, ref rest @ ..]
            | [0x55 | 0x5d | 0x90, ref rest @ ..]
            | [0x48, 0x89, 0xe5, ref rest @ ..] => rest,
            [0x48, 0x8d, 0x05, a, b, c, d, ref rest @ ..] if load.is_none() => {
                let displacement = i64::from(i32::from_le_bytes([a, b, c, d]));
                let target = address.wrapping_add(at).wrapping_add(7).wrapping_add_signed(displacement);
                load = Some(Load { target, operands: vec![at.checked_add(3)?], addend: Some(displacement), bias: 4 });
                rest
            }
            [0xb8, a, b, c, d, ref rest @ ..] if load.is_none() => {
                let (target, operands) = (u32::from_le_bytes([a, b, c, d]), vec![at.checked_add(1)?]);
                load = Some(Load { target: target.into(), operands, addend: Some(target.into()), bias: 0 });
                rest
            }
            [0xc3, ..] => return load,
            _ => return None,
        };
    }
    None
}

/// Decodes `adrp x0` or `adr x0`, perhaps `add x0, x0`, then `ret`, in a function at `address`.
pub fn arm64(function: &[u8], address: u64) -> Option<Load> {
    const RETURNS: [u32; 3] = [0xd65f_03c0, 0xd65f_0bff, 0xd65f_0fff];
    /// Saving the frame, setting its pointer and restoring it.
    const FRAME: [u32; 3] = [0xa9bf_7bfd, 0x9100_03fd, 0xa8c1_7bfd];
    let mut load: Option<Load> = None;
    for (at, word) in (0..).step_by(4).zip(function.as_chunks().0.iter().take(MAX_INSTRUCTIONS)) {
        let word = u32::from_le_bytes(*word);
        let pc = address.wrapping_add(at);
        match &mut load {
            _ if RETURNS.contains(&word) => return load,
            // Hints: nop, landing pads and pointer signing.
            _ if word & 0xffff_f01f == 0xd503_201f || FRAME.contains(&word) => {}
            None if word & 0x1f00_001f == 0x1000_0000 => {
                let bits = (word >> 5 & 0x7_ffff) << 2 | word >> 29 & 3;
                let distance = i64::from((bits << 11).cast_signed() >> 11);
                let is_page = word >> 31 == 1;
                let target = if is_page {
                    (pc & !0xfff).wrapping_add_signed(distance << 12)
                } else {
                    pc.wrapping_add_signed(distance)
                };
                load = Some(Load { target, operands: vec![at], addend: (distance == 0).then_some(0), bias: 0 });
            }
            Some(load) if word & 0xffc0_03ff == 0x9100_0000 => {
                let low = word >> 10 & 0xfff;
                load.target = load.target.wrapping_add(low.into());
                load.operands.push(at);
                load.addend = load.addend.filter(|_| low == 0);
            }
            _ => return None,
        }
    }
    None
}
