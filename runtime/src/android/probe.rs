//! A program that only hands back its inputs. A library that runs it rightly has the layouts that the runner assumes.

use std::fs::File;
use std::io;
use std::path::Path;

use modelcut_formats::pte::write::{Element, Extent, Method, Program, ProgramFile};

use crate::{Failure, Session, Tensor, Value};

/// The sizes that an `EValue` has had, newest first. No symbol tells which a library uses.
pub const VALUE_BYTES: [usize; 2] = [16, 32];

const METHOD: &str = "echo";
const NUMBER: i64 = -1 << 40;
const TEXT: &str = "a text that is too long to be held in place";

pub fn write(path: &Path) -> io::Result<()> {
    let mut method = Method::new(METHOD);
    let floats = method.tensor(Element::F32, &[Extent::Fixed(2), Extent::UpTo(4)]);
    let integers = method.tensor(Element::I64, &[Extent::Fixed(1)]);
    let constants = [method.int(NUMBER), method.string(TEXT.to_owned())];
    [floats, integers].into_iter().for_each(|slot| method.input(slot));
    [floats, integers].into_iter().chain(constants).for_each(|slot| method.output(slot));
    let mut program = Program::default();
    program.add(method);
    ProgramFile::create(program, File::create(path)?)?.finish().map(drop)
}

pub fn run(mut session: Session) -> Result<(), Failure> {
    let inputs = [Tensor::F32 { shape: vec![2, 3], data: vec![0.5, -1.0, 2.0, 3.5, 4.0, 5.0] }, Tensor::position(7)];
    let expected = inputs.iter().cloned().map(Value::Tensor).chain([Value::Int(NUMBER), Value::Text(TEXT.to_owned())]);
    match session.call(METHOD, &inputs)?.values.into_iter().eq(expected) {
        true => Ok(()),
        false => Err(Failure::Contract("values come back changed".to_owned())),
    }
}
