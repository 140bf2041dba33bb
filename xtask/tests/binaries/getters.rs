//! Reading `ggml_version()` from instructions, as compilers and assemblers really write them.

use modelcut_audit::binary::getter::{arm64, x86_64};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::fixtures::*;
use crate::{TILE, audit, seeded};

fn release(binary: &[u8]) -> String {
    audit(&[("binary", binary)], TILE).binaries[0].release_of("ggml")
}

#[test]
fn compiled_getters_are_read_at_every_level_of_optimization() {
    let source = ggml_core("0.31.2");
    for level in ["-O0", "-O2", "-Os"] {
        assert_eq!(release(&library(&[&source], &[level])), "ggml 0.31.2 abc1234", "{level}");
        for flags in [["-fPIC", "-ffunction-sections"], ["-fno-pic", "-g"]] {
            let object = compile(&[&source], &[&["-c", level], flags.as_slice()].concat());
            assert_eq!(release(&static_archive(&[&object])), "ggml 0.31.2 abc1234", "{level} {flags:?}");
        }
    }
    assert_eq!(release(&library(&[&source.replace("ggml_", "lm_ggml_")], &[])), "ggml 0.31.2 abc1234");
}

#[test]
fn a_getter_that_decides_at_run_time_is_not_guessed() {
    let source = r#"int flag; extern "C" const char* ggml_version() { return flag ? "0.29.0" : "0.1.0"; }"#;
    assert_eq!(release(&library(&[source], &[])), "ggml");
}

#[test]
#[ignore = "needs llvm-mc and llvm-ar: cargo test --release --workspace --test binaries -- --ignored other_platforms"]
fn relocations_are_followed_in_archives_for_other_platforms() {
    let page = "adrp x0, .Ltext\nadd x0, x0, :lo12:.Ltext";
    let platforms = [
        ("aarch64-linux-android", "", ".section .rodata", page, "linux-arm64"),
        ("aarch64-windows-msvc", "", ".section .rdata,\"dr\"", &page.replace(".Ltext", "text"), "windows-arm64"),
        ("x86_64-windows-msvc", "", ".section .rdata,\"dr\"", "leaq .Ltext(%rip), %rax", "windows-x86_64"),
        ("arm64-apple-ios15.0", "_", ".cstring", "adrp x0, text@PAGE\nadd x0, x0, text@PAGEOFF", "ios-arm64"),
        ("x86_64-apple-macos12.0", "_", ".cstring", "leaq Ltext(%rip), %rax", "macos-x86_64"),
        ("x86_64-apple-macos12.0", "_", ".const", "leaq Ltext(%rip), %rax", "macos-x86_64"),
    ];
    for (triple, prefix, section, load, abi) in platforms {
        let label = load.split([' ', '@', '(', '\n']).find(|word| word.ends_with("text")).unwrap();
        let source = format!(
            ".text\nnop\n.globl {prefix}ggml_version\n{prefix}ggml_version:\n{load}\nret\n{section}\n.asciz \"9.9.9\"\n{label}: .asciz \"0.31.2\"\n"
        );
        let object =
            run(&[("a.s", source.as_bytes())], "llvm-mc", &["-triple", triple, "-filetype=obj", "a.s", "-o", "out"]);
        let audit = audit(&[("liba.a", &run(&[("a.o", &object)], "llvm-ar", &["qcs", "out", "a.o"]))], TILE);
        assert_eq!(
            (audit.binaries[0].abi.as_str(), audit.binaries[0].release_of("ggml").as_str()),
            (abi, "ggml 0.31.2")
        );
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn x86_64_finds_any_displacement(address in 1u64 << 32..1 << 40, displacement: i32, landing_pad: bool, frame: bool) {
        let mut code = [&[0xf3, 0x0f, 0x1e, 0xfa][..4 * usize::from(landing_pad)], &[0x55, 0x48, 0x89, 0xe5][..4 * usize::from(frame)]].concat();
        code.extend([0x48, 0x8d, 0x05].into_iter().chain(displacement.to_le_bytes()));
        let target = (address + code.len() as u64).checked_add_signed(displacement.into());
        code.extend(frame.then_some(0x5d));
        prop_assert_eq!(x86_64(&code, address), None);
        code.push(0xc3);
        prop_assert_eq!(x86_64(&code, address).map(|load| load.target), target);
    }

    #[test]
    fn arm64_finds_any_page(word in 1u64 << 31..1 << 38, pages in -(1i32 << 20)..1 << 20, low in 0u32..4096, register in 0u32..3) {
        let (address, bits) = (word * 4, pages.cast_unsigned());
        let adrp = 0x9000_0000 | (bits & 3) << 29 | (bits >> 2 & 0x7_ffff) << 5 | register;
        let code = [0xd503_245f, adrp, 0x9100_0000 | low << 10, 0xd65f_03c0].map(u32::to_le_bytes).concat();
        let target = ((address + 4) / 4096 * 4096 + u64::from(low)).checked_add_signed(i64::from(pages) * 4096);
        prop_assert_eq!(arm64(&code, address).map(|load| load.target), target.filter(|_| register == 0));
    }

    #[test]
    fn arbitrary_bytes_are_not_a_getter(code in vec(any::<u8>(), 0..64), address: u64) {
        prop_assert_eq!((x86_64(&code, address), arm64(&code, address)), (None, None));
    }
}
