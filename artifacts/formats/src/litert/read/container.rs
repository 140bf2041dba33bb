//! The header of a `.litertlm` file, and the sections that it points to.

use std::collections::BTreeMap;

use super::lazy::{Buffer, Input, List, Pages, Table};
use super::model::{self, IDENTIFIER};
use super::settings::{Executor, Settings};
use super::summary::{Section, Summary};
use crate::fault::Fault;
use crate::litert::container::{MAGIC, TABLES_START, data_type};

/// Far above a real header, which fits in a few pages, and above any chat template.
const MAX_METADATA_BYTES: u64 = 4 << 20;
/// A model that sees and hears has a dozen.
const MAX_SECTIONS: u64 = 1024;

pub fn summarise(input: &mut dyn Input) -> Result<Summary, Fault> {
    let pages = Pages::new(input)?;
    let head = pages.read(0..pages.len.min(8))?;
    let mut summary = if head == MAGIC {
        header(&pages)?
    } else if head.get(4..) == Some(IDENTIFIER) {
        let model = Section { data_type: data_type::MODEL, bytes: pages.len, ..Section::default() };
        Summary { sections: vec![model], expected_bytes: pages.len, ..Summary::default() }
    } else {
        return Err(Fault::NotLitert);
    };
    summary.file_bytes = pages.len;
    let mut sections = std::mem::take(&mut summary.sections);
    // The last of each kind of metadata counts, so it is met first.
    for section in sections.iter_mut().rev() {
        // A bare model does not say where it ends, so what lies past the file's end has been cut off.
        let end = if summary.version.is_some() { section.offset.saturating_add(section.bytes) } else { u64::MAX };
        match open(&Buffer { pages: &pages, extent: section.offset..end }, section, &mut summary) {
            Ok(()) => {}
            Err(Fault::Truncated { expected, .. }) => summary.expected_bytes = summary.expected_bytes.max(expected),
            Err(Fault::Damaged(cause)) => section.damage = Some(cause),
            Err(fault) => return Err(fault),
        }
    }
    Ok(Summary { sections, ..summary })
}

fn header(pages: &Pages) -> Result<Summary, Fault> {
    let head = pages.read(0..TABLES_START)?;
    let [_, _, major, minor, patch, _, low, high] =
        std::array::from_fn(|at| u32::from_le_bytes(head.as_chunks().0[at]));
    let end = u64::from(high) << 32 | u64::from(low);
    if !(TABLES_START..=MAX_METADATA_BYTES).contains(&end) {
        return Err(Fault::Damaged(format!("its header claims to end at byte {end}")));
    }
    let tables = Buffer { pages, extent: TABLES_START..end };
    let root = tables.root()?;
    let listed = root.table(1)?.ok_or_else(|| Fault::damaged("its header lists no sections"))?.list(0)?;
    if listed.len > MAX_SECTIONS {
        return Err(Fault::TooLarge("1024 sections"));
    }
    let sections = listed.map(|section| {
        let (offset, data_type) = (section.number(1, 8)?, section.number(3, 1)? as u8);
        let bytes = section
            .number(2, 8)?
            .checked_sub(offset)
            .ok_or_else(|| Fault::damaged("a section ends before it starts"))?;
        let items = items(section.list(0)?)?.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect();
        Ok(Section { data_type, items, offset, bytes, graph: None, damage: None })
    })?;
    Ok(Summary {
        version: Some([major, minor, patch]),
        header_bytes: end,
        expected_bytes: sections.iter().map(|it| it.offset.saturating_add(it.bytes)).fold(end, u64::max),
        properties: root.table(0)?.map(|all| items(all.list(0)?)).transpose()?.unwrap_or_default(),
        sections,
        ..Summary::default()
    })
}

fn items(list: List) -> Result<BTreeMap<String, String>, Fault> {
    let item = |item: Table| {
        let text = item.table(2)?.map(|value| text(item.number(1, 1)?, &value)).transpose()?;
        Ok((item.text(0)?, text.unwrap_or_default()))
    };
    Ok(list.map(item)?.into_iter().collect())
}

/// By its place in the union `ItemValue`.
fn text(case: u64, value: &Table) -> Result<String, Fault> {
    let bits = |size| value.number(0, size);
    Ok(match case {
        1 => bits(1)?.to_string(),
        2 => (bits(1)? as i8).to_string(),
        3 => bits(2)?.to_string(),
        4 => (bits(2)? as i16).to_string(),
        5 => bits(4)?.to_string(),
        6 => (bits(4)? as i32).to_string(),
        7 => f32::from_bits(bits(4)? as u32).to_string(),
        8 => (bits(1)? != 0).to_string(),
        9 => value.text(0)?,
        10 => bits(8)?.to_string(),
        11 => (bits(8)? as i64).to_string(),
        12 => f64::from_bits(bits(8)?).to_string(),
        _ => String::new(),
    })
}

fn open(buffer: &Buffer, section: &mut Section, summary: &mut Summary) -> Result<(), Fault> {
    let message = || match section.bytes {
        ..=MAX_METADATA_BYTES => buffer.read(0, section.bytes),
        _ => Err(Fault::damaged("there are more than 4 MiB")),
    };
    let undecoded = |error: prost::DecodeError| Fault::Damaged(error.to_string());
    match section.data_type {
        data_type::MODEL => {
            let (graph, end) = model::read(buffer)?;
            (section.graph, summary.expected_bytes) = (Some(graph), summary.expected_bytes.max(end));
        }
        data_type::METADATA if summary.settings.is_none() => {
            summary.settings = Some(Settings::decode(&message()?).map_err(undecoded)?);
        }
        data_type::EXECUTOR_METADATA if summary.executor.is_none() => {
            summary.executor = Some(Executor::decode(&message()?).map_err(undecoded)?);
        }
        _ => {}
    }
    Ok(())
}
