//! The ways in which real binaries have misled a search by hand, in order, and then some more.

use modelcut_manifests::audit::Status;
use modelcut_manifests::audit::Verdict::{self, Missing, NotApplicable, Present, Unknown};

use crate::fixtures::*;
use crate::{BARRIER, PAGES, TILE, audit, real, requiring, scan_bytes, verdict};

fn barrier(sources: &[&str], flags: &[&str]) -> Verdict {
    verdict(&[("libx.so", &library(sources, flags))], BARRIER)
}

fn tile(version: &str) -> Verdict {
    verdict(&[("libggml.so", &library(&[&ggml_core(version), GGML_VULKAN], &[]))], TILE)
}

#[test]
fn a_library_with_the_fix_passes_and_one_without_fails() {
    assert_eq!(audit(&[("libx.so", &FIXED)], BARRIER).status, Status::Pass);
    assert_eq!(audit(&[("libx.so", &UNFIXED)], BARRIER).status, Status::Fail);
    assert_eq!(barrier(&[VULKAN], &[]), Missing);
    assert_eq!(barrier(&[VULKAN, BARRIER_METHOD, &strings(&["no_op_float_texture2d"])], &[]), Missing);
}

#[test]
fn trap_01_absent_shaders_prove_nothing_without_the_backend() {
    let audit = audit(&[("libx.so", &library(&[&strings(&["VulkanBackend", "register_barrier"])], &[]))], BARRIER);
    assert_eq!((audit.checks[BARRIER], audit.status), (NotApplicable, Status::Undecided));
}

#[test]
fn trap_02_other_names_with_no_op_are_not_shaders() {
    let others = strings(&["openvino_options", "no_op_offload", "no_op_offload_buffer"]);
    assert_eq!(barrier(&[VULKAN, BARRIER_METHOD, &others], &[]), Present);
}

#[test]
fn trap_03_other_barriers_are_neither_the_fix_nor_a_control() {
    let barriers = "namespace vkcompute { void insert_barrier() {} void register_barrier() {}
        namespace api { namespace Other { void register_barrier() {} } } }";
    assert_eq!(barrier(&[barriers, &strings(&["VulkanBackend"])], &[]), Unknown);
    let longer = VULKAN.replace("register_barrier", "register_barrier_later")
        + &BARRIER_METHOD.replace("barrier", "barrier_later");
    assert_eq!(barrier(&[&longer], &[]), Missing);
}

#[test]
fn trap_04_symbols_are_read_from_archives_mach_o_and_pe() {
    let archive = static_archive(&[&compile(&[VULKAN, BARRIER_METHOD], &["-c"])]);
    assert_eq!(verdict(&[("libx.a", &archive)], BARRIER), Present);
    for (package, format) in [("mac-arm64-metal", "mach-o"), ("win-arm64", "pe")] {
        let audit = real::audit(&format!("npm:@node-llama-cpp/{package}@3.22.3"));
        let core = audit.binaries.iter().find(|binary| binary.path.contains("ggml-base.d")).unwrap();
        assert_eq!((core.format.as_str(), core.release_of("ggml").as_str()), (format, "ggml 0.29.0 fe3e594"));
    }
}

#[test]
fn trap_05_hidden_symbols_count_until_they_are_stripped() {
    let sources = [VULKAN, BARRIER_METHOD, &strings(&["N9vkcompute5vkapi5ErrorE"])];
    assert_eq!(barrier(&sources, &["-fvisibility=hidden"]), Present);
    assert_eq!(barrier(&sources, &["-fvisibility=hidden", "-s"]), Unknown);
    assert_eq!(barrier(&sources, &["-s"]), Present);
}

#[test]
#[cfg(target_os = "linux")]
fn trap_06_an_import_is_not_a_definition() {
    let call = "void call(vkcompute::api::Context* context) { context->register_barrier(); }";
    assert_eq!(barrier(&[VULKAN, call], &[]), Missing);
    assert_eq!(verdict(&[("libx.a", &static_archive(&[&compile(&[VULKAN, call], &["-c"])]))], BARRIER), Missing);
}

#[test]
fn trap_07_a_backend_is_paired_only_with_its_own_core() {
    let (old, new) = (library(&[&ggml_core("0.26.0")], &[]), library(&[&ggml_core("0.29.0")], &[]));
    let (vulkan, silent) = (library(&[GGML_VULKAN], &[]), library(&[r#"extern "C" void ggml_init() {}"#], &[]));
    let pairs: [(Files, Verdict); 9] = [
        (&[("a/base", &new), ("a/vulkan", &vulkan)], Present),
        (&[("lib/base", &new), ("bin/vulkan", &vulkan)], Present),
        (&[("base", &new), ("backends/vulkan", &vulkan)], Present),
        (&[("a/base", &new), ("a/vulkan", &vulkan), ("b/base", &old)], Present),
        (&[("a/base", &new), ("b/vulkan", &vulkan)], Unknown),
        (&[("base", &new), ("b/base", &silent), ("b/vulkan", &vulkan)], Unknown),
        (&[("base", &new), ("b/package.json", br#"{"name":"b"}"#), ("b/vulkan", &vulkan)], Unknown),
        (&[("a/base", &new), ("a/vulkan", &vulkan), ("b/base", &old), ("b/vulkan", &vulkan)], Missing),
        (&[("base.1", &new), ("base.2", &old), ("vulkan", &vulkan)], Missing),
    ];
    for (files, expected) in pairs {
        assert_eq!(verdict(files, TILE), expected, "{:?}", files.iter().map(|file| file.0).collect::<Vec<_>>());
    }
    assert_eq!(verdict(&[("base", &new), ("app.zip", &zip(&[("vulkan", &vulkan)]))], TILE), Unknown);
}

#[test]
#[cfg(target_os = "linux")]
fn trap_07_a_core_for_another_processor_is_not_its_own() {
    const RISC_V: u8 = 243;
    let mut vulkan = library(&[GGML_VULKAN], &[]);
    vulkan[18] = RISC_V;
    assert_eq!(verdict(&[("base", &library(&[&ggml_core("0.29.0")], &[])), ("vulkan", &vulkan)], TILE), Unknown);
}

#[test]
fn trap_08_formats_go_by_magic() {
    for name in ["Runtime.framework/Runtime", "addon.node", "module.pyd", "notes.txt"] {
        assert_eq!(verdict(&[(name, &UNFIXED)], BARRIER), Missing, "{name}");
    }
    assert_eq!(verdict(&[("picture.png", &tgz(&[("inner", &zip(&[("x", &UNFIXED)]))]))], BARRIER), Missing);
    let java_class = [0xca, 0xfe, 0xba, 0xbe, 0, 0, 0, 52, 0, 9];
    assert_eq!(
        verdict(&[("libx.so", &FIXED), ("A.class", &java_class), ("MZ.txt", b"MZ is a prefix")], BARRIER),
        Present
    );
}

#[test]
#[cfg(target_os = "linux")]
fn trap_09_archives_repeat_names_and_embed_bitcode() {
    let fixed = compile(&[VULKAN, BARRIER_METHOD], &["-c"]);
    let shaders = compile(&[&strings(&["no_op_half_buffer"])], &["-c"]);
    assert_eq!(verdict(&[("libx.a", &static_archive(&[&fixed, &shaders]))], BARRIER), Missing);
    assert_eq!(verdict(&[("libx.a", &static_archive(&[&shaders, &fixed]))], BARRIER), Missing);

    let embedded =
        r#"__attribute__((used, section(".llvmbc"))) const char bitcode[] = "VkGraph FlatBuffer verification failed";"#;
    let control = strings(&["Vulkan Delegate Serialization Format version identifier"]);
    let archive = static_archive(&[&compile(&[VULKAN, embedded, &control], &["-c"])]);
    assert_eq!(verdict(&[("libx.a", &archive)], "executorch-19453"), Missing);

    let only_bitcode =
        run(&[("a.o", &fixed), ("b.o", b"BC\xc0\xde and what follows")], "ar", &["qcS", "out", "a.o", "b.o"]);
    assert_eq!(verdict(&[("libx.a", &only_bitcode)], BARRIER), Unknown);
}

#[test]
fn trap_09_conda_packages_are_a_zip_of_zstd_with_links() {
    let mut builder = tar::Builder::new(Vec::new());
    let mut link = tar::Header::new_gnu();
    link.set_entry_type(tar::EntryType::Symlink);
    link.set_size(0);
    builder.append_link(&mut link, "lib/libx.so", "libx.so.1").unwrap();
    let files = [builder.get_ref().clone(), tar(&[("lib/libx.so.1", &FIXED)])].concat();
    let conda = zip(&[("pkg-x.tar.zst", &crate::archives::zstd(&files))]);
    let audit = audit(&[("x.conda", &conda)], BARRIER);
    assert_eq!(audit.status, Status::Pass);
    assert_eq!(
        audit.binaries.iter().map(|binary| &binary.path).collect::<Vec<_>>(),
        ["x.conda!pkg-x.tar.zst!lib/libx.so.1"]
    );
}

#[test]
#[cfg(target_os = "linux")]
fn trap_10_an_unresolved_import_is_no_fault() {
    assert_eq!(
        barrier(&[VULKAN, BARRIER_METHOD, "void supplied_by_the_app(); void call() { supplied_by_the_app(); }"], &[]),
        Present
    );
}

#[test]
fn trap_11_versions_compare_as_numbers_and_come_from_the_code() {
    let versions = [
        ("0.9.7", Missing),
        ("0.26.9", Missing),
        ("0.27.0-dev", Unknown),
        ("0.27.0", Unknown),
        ("0.28.0-dev", Unknown),
        ("unknown", Unknown),
        ("0.28.0", Present),
        ("0.100.0-dirty", Present),
        ("1.0.0", Present),
    ];
    for (version, expected) in versions {
        assert_eq!(tile(version), expected, "{version}");
    }
    assert_eq!(verdict(&[("libggml.so.0.29.0", &library(&[&ggml_core("0.9.7"), GGML_VULKAN], &[]))], TILE), Missing);
}

#[test]
fn trap_12_empty_and_truncated_files_never_pass() {
    let archive =
        static_archive(&[&compile(&[VULKAN, BARRIER_METHOD], &["-c"]), &compile(&["void last() {}"], &["-c"])]);
    let files: Files = &[("libx.so", &FIXED), ("readme", b"text")];
    for whole in [FIXED.clone(), archive.clone(), tgz(files), zip(files)] {
        assert_eq!(scan_bytes("file", &whole).unwrap().audit(&requiring(BARRIER)).unwrap().status, Status::Pass);
        let between_members = archive.windows(8).rposition(|name| name == b"member.o").filter(|_| whole == archive);
        for length in [0, 3, 64, whole.len() / 2, whole.len() - 9, whole.len() - 2].into_iter().chain(between_members) {
            assert!(scan_bytes("file", &whole[..length]).is_err(), "{length} of {} bytes", whole.len());
        }
    }
    let pointer = b"version https://git-lfs.github.com/spec/v1\n";
    let mut zero_filled = UNFIXED.clone();
    zero_filled[UNFIXED.len() / 2..].fill(0);
    for broken in [&UNFIXED[..UNFIXED.len() / 2], &zero_filled, b"", pointer, b"<html>Not Found</html>"] {
        assert_eq!(verdict(&[("arm64/libx.so", &FIXED), ("x86/libx.so", broken)], BARRIER), Unknown);
    }
}

#[test]
fn a_static_archive_with_a_blank_member_never_passes() {
    let fixed = compile(&[VULKAN, BARRIER_METHOD], &["-c"]);
    assert_eq!(verdict(&[("libx.a", &static_archive(&[&fixed]))], BARRIER), Present);
    assert_eq!(verdict(&[("libx.a", &static_archive(&[&fixed, &[0; 512]])), ("libx.so", &FIXED)], BARRIER), Unknown);
}

#[test]
fn a_fixed_library_does_not_vouch_for_its_neighbour() {
    assert_eq!(verdict(&[("liba.so", &FIXED), ("libb.so", &library(&[VULKAN], &[]))], BARRIER), Missing);
}

#[test]
#[cfg(target_os = "linux")]
fn debug_information_is_not_code() {
    let debug =
        run(&[("in", &library(&[VULKAN, BARRIER_METHOD], &["-g"]))], "objcopy", &["--only-keep-debug", "in", "out"]);
    assert_eq!(verdict(&[("libx.debug", &debug)], BARRIER), NotApplicable);
    let declared_only = library(&[VULKAN, "vkcompute::api::Context context;"], &["-g"]);
    assert_eq!(verdict(&[("libx.so", &declared_only)], BARRIER), Missing);
}

#[test]
#[cfg(target_os = "linux")]
fn page_size_is_judged_for_android_alone() {
    let linked = |size: u32| library(&["void f() {}"], &[&format!("-Wl,-z,max-page-size={size}")]);
    let (small, large) = (linked(4096), linked(16384));
    assert_eq!(verdict(&[("app.apk", &zip(&[("lib/x86_64/liba.so", &large)]))], PAGES), Present);
    assert_eq!(
        verdict(
            &[("app.aab", &zip(&[("base/lib/x86_64/liba.so", &large), ("base/lib/x86_64/libb.so", &small)]))],
            PAGES
        ),
        Missing
    );
    assert_eq!(verdict(&[("liba.so", &small)], PAGES), NotApplicable);
}

#[test]
fn mediapipe_and_litert_lm_are_told_apart_by_their_exports() {
    let shared = strings(&["litert_lm_engine_create", "MpImageCreateFromFile", "TfLiteXNNPackDelegate"]);
    for (export, backends) in [
        ("litert_lm_engine_create", vec!["litert-lm/xnnpack"]),
        ("MpImageCreateFromFile", vec!["mediapipe/xnnpack"]),
        ("other", vec![]),
    ] {
        let audit =
            audit(&[("libx.so", &library(&[&format!(r#"extern "C" void {export}() {{}}"#), &shared], &[]))], PAGES);
        assert_eq!(audit.binaries[0].components.len(), backends.len());
        assert_eq!(audit.binaries[0].backends, backends);
    }
}

#[test]
fn a_program_that_embeds_the_ledger_is_not_a_runtime() {
    let data = [
        include_str!("../../../manifests/components.toml"),
        include_str!("../../../manifests/ledger/executorch-19270.toml"),
    ];
    let audit = audit(&[("tool", &library(&[&strings(&data)], &[]))], "executorch-19270");
    assert!(audit.binaries[0].components.is_empty() && audit.binaries[0].findings.is_empty(), "{:?}", audit.binaries);
}

#[test]
fn a_core_speaks_only_for_backends_with_its_own_prefix() {
    let prefixed = |prefix: &str, source: &str| source.replace("ggml_", &format!("{prefix}ggml_"));
    let (core, vulkan) = (prefixed("lm_", &ggml_core("0.29.0")), prefixed("wsp_", GGML_VULKAN));
    let (new, old) = (library(&[&core], &[]), library(&[&ggml_core("0.26.0")], &[]));
    let (plain, own) = (library(&[GGML_VULKAN], &[]), library(&[&prefixed("lm_", GGML_VULKAN)], &[]));
    let both = library(&[&core, &vulkan, r#"extern "C" void wsp_ggml_init() {}"#], &[]);
    let cases: [(Files, _); 4] = [
        (&[("core", &new), ("vulkan", &plain)], Unknown),
        (&[("app", &both)], Unknown),
        (&[("base", &old), ("a/core", &new), ("a/vulkan", &plain)], Missing),
        (&[("base", &old), ("core", &new), ("vulkan", &own)], Present),
    ];
    for (index, (files, expected)) in cases.into_iter().enumerate() {
        assert_eq!(verdict(files, TILE), expected, "{index}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_core_does_not_vouch_for_an_abi_that_shows_none() {
    const ARM64: u8 = 183;
    let messages = [
        "Program identifier '%.4s' != expected",
        "Program schema version %u is newer than the highest this runtime supports",
    ];
    let (core, mut backend) = (library(&[CORE, &strings(&messages)], &[]), library(&[XNNPACK], &[]));
    assert_eq!(verdict(&[("a/core", &core), ("b/backend", &backend)], "executorch-22114"), Present);
    backend[18] = ARM64;
    assert_eq!(verdict(&[("a/core", &core), ("b/backend", &backend)], "executorch-22114"), Unknown);
}
