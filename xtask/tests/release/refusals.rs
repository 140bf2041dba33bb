//! What a release asks of a real app's package, and what it says when that is not there.

use crate::assert_holds;
use crate::natives::SHIP;
use crate::project::{MANIFEST, Project};

const ABIS: &str = "abis = [\"android-arm64-v8a\", \"ios-arm64\"]\n";
const ON_THE_GPU: &str = r#"backend = "vulkan", untested = "CI has no GPU", precision"#;

#[test]
fn a_refusal_is_short_and_ends_with_the_waiver_that_lifts_it() {
    let project = Project::embedder();
    let variants = MANIFEST.replacen(r#"backend = "xnnpack", precision"#, ON_THE_GPU, 1);
    let manifest = format!("{variants}{SHIP}{ABIS}");
    let refusal = project.write("modelcut.toml", &manifest).run("release", 1).stdout;
    assert!(refusal.lines().count() < 40 && refusal.matches("[[audit.waivers]]").count() == 1, "{refusal}");
    let (reasons, waiver) = refusal.split_once("add this to modelcut.toml:\n").unwrap();
    assert_holds(reasons, ["executorch-22147 is missing on android-arm64-v8a, android-x86_64", "PowerVR"]);

    // iOS has no Vulkan backend, and takes the variant for the CPU.
    project.write("modelcut.toml", format!("{manifest}{waiver}")).run("release", 0);
    let rules = &project.json("dist/v1/release.json")["audits"][1]["rules"];
    assert_eq!(rules["executorch-19270"]["harmless"], "it hurts only damaged files");

    let other = "[[models]]\nname = \"other\"\npath = \"tiny\"\n";
    let other = format!("{manifest}{waiver}{other}variants = [{{ {ON_THE_GPU} = \"fp32\" }}]");
    let refusal = project.write("modelcut.toml", other).run("release --tag v2", 1).stdout;
    assert_holds(&refusal, ["ios-arm64", "other_vulkan_fp32.pte: it lacks backend VulkanBackend"]);
    assert!(!refusal.contains("tiny_vulkan_fp32.pte: it lacks") && !refusal.contains("[[audit.waivers]]"), "{refusal}");
}
