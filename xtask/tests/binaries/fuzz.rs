//! A seeded mutation fuzzer for every parser: well-formed files are damaged, and nothing may panic or stall.

use std::env;
use std::time::{Duration, Instant};

use candle_core::quantized::GgmlDType;
use modelcut_audit::binary;
use modelcut_formats::archive::Limits;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::fixtures::*;
use crate::{archives, model_files, seeded};

/// No input here is large enough to deserve this long, however busy the machine is.
const STALL: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
enum Mutation {
    Flip(Index, u8),
    /// Writes an edge value where a length or an offset may be.
    Set(Index, u64, usize),
    Copy(Index, Index, usize),
    Cut(Index),
}

fn mutation() -> impl Strategy<Value = Mutation> {
    let edge = prop_oneof![0..300u64, (0..64u32).prop_map(|bit| 1 << bit), (0..64u32).prop_map(|bit| u64::MAX >> bit)];
    prop_oneof![
        6 => any::<(Index, u8)>().prop_map(|(at, bit)| Mutation::Flip(at, bit % 8)),
        8 => (any::<Index>(), edge, 0..4u32).prop_map(|(at, value, log)| Mutation::Set(at, value, 1 << log)),
        3 => (any::<(Index, Index)>(), 1..64usize).prop_map(|((from, to), length)| Mutation::Copy(from, to, length)),
        1 => any::<Index>().prop_map(Mutation::Cut),
    ]
}

fn apply(bytes: &mut Vec<u8>, mutation: &Mutation) {
    let length = bytes.len();
    let overwrite =
        |bytes: &mut Vec<u8>, at: usize, new: &[u8]| bytes[at..].iter_mut().zip(new).for_each(|(old, new)| *old = *new);
    match mutation {
        Mutation::Flip(at, bit) => bytes[at.index(length)] ^= 1 << bit,
        Mutation::Set(at, value, width) => {
            overwrite(bytes, at.index(length) / width * width, &value.to_le_bytes()[..*width])
        }
        Mutation::Copy(from, to, count) => {
            let piece: Vec<u8> = bytes[from.index(length)..].iter().take(*count).copied().collect();
            overwrite(bytes, to.index(length), &piece);
        }
        Mutation::Cut(at) => bytes.truncate(1 + at.index(length)),
    }
}

/// Returns the share of the damaged inputs that `parse` still accepted.
fn fuzz(config: &Config, seeds: &[Vec<u8>], parse: fn(&[u8]) -> bool) -> f64 {
    assert!(seeds.iter().all(|seed| parse(seed)), "a seed does not parse");
    let accepted = std::cell::Cell::new(0);
    let inputs = (0..seeds.len(), vec(mutation(), 1..8));
    let result = TestRunner::new(config.clone()).run(&inputs, |(seed, mutations)| {
        let (mut bytes, started) = (seeds[seed].clone(), Instant::now());
        mutations.iter().for_each(|mutation| apply(&mut bytes, mutation));
        accepted.update(|count| count + u32::from(parse(&bytes)));
        prop_assert!(started.elapsed() < STALL);
        Ok(())
    });
    result.unwrap();
    f64::from(accepted.get()) / f64::from(config.cases)
}

fn parse_binary(bytes: &[u8]) -> bool {
    let Ok(images) = binary::images(bytes) else { return false };
    for image in &images {
        image.abi("");
        for symbol in image.symbols.iter().take(64) {
            image.returned_text(symbol);
            str::from_utf8(symbol.name).ok().and_then(binary::demangle);
        }
    }
    true
}

fn binaries() -> Vec<Vec<u8>> {
    let sources = [
        VULKAN,
        BARRIER_METHOD,
        &ggml_core("0.29.0"),
        "template <class T> T* same(T* t) { return t; } auto f = same<int*>;",
    ];
    vec![library(&sources, &[]), static_archive(&[&compile(&sources, &["-c", "-O2", "-fPIC"])])]
}

fn fuzz_all(config: &Config, binaries: &[Vec<u8>]) {
    let wrapped = (0..archives::LAYERS).map(|layer| archives::wrap(layer, &archives::wrap(4, b"\x7fELF and more")));
    let foreign = [model_files::gguf(GgmlDType::Q4_0).0];
    let fewer = Config { cases: config.cases / 8, ..config.clone() };
    let shares = [
        (
            "pte",
            fuzz(config, &[model_files::mixed().bytes()], |bytes| {
                model_files::read(bytes).inspect(|summary| drop(summary.bytes_by_dtype())).is_ok()
            }),
        ),
        ("GGUF", fuzz(config, &foreign, |bytes| model_files::outline(bytes).is_ok())),
        (
            "archive",
            fuzz(&fewer, &wrapped.collect::<Vec<_>>(), |bytes| archives::walk(bytes, Limits::default()).is_ok()),
        ),
        ("binary and getter", fuzz(config, binaries, parse_binary)),
    ];
    for (parser, share) in shares {
        println!("{parser}: {:.0}% of damaged inputs still parsed", 100.0 * share);
        // Otherwise the mutations either change nothing, or never get past the magic.
        assert!((0.01..0.99).contains(&share), "{parser}: {share}");
    }
}

#[test]
fn damaged_files_crash_no_parser() {
    fuzz_all(&seeded(4000), &binaries());
}

/// `FUZZ_SEED` and `FUZZ_CASES` choose the run. `FUZZ_BINARIES` names a folder of further seeds, such as Mach-O and PE files.
#[test]
#[ignore = "takes minutes: cargo test --release --workspace --test binaries -- --ignored --nocapture fuzz"]
fn fuzz_for_minutes() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let config =
        Config { rng_seed: RngSeed::Fixed(number("FUZZ_SEED", 1).into()), ..seeded(number("FUZZ_CASES", 1_000_000)) };
    let more = env::var_os("FUZZ_BINARIES").into_iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
    fuzz_all(
        &config,
        &[binaries(), more.map(|entry| std::fs::read(entry.unwrap().path()).unwrap()).collect()].concat(),
    );
}
