//! The report, the model card, and the page of `defaults`.

use super::{MARKUP, PHONES, RELEASED};
use crate::assert_holds;
use crate::project::Project;

/// No element but the page's own, and nothing to run or to load.
#[track_caller]
fn assert_inert(page: &str) {
    for live in
        ["<img", "<script", "<b>died", "<link", "onerror=\"", "href=\"javascript", " src=\"", "url(", "\u{202e}"]
    {
        assert!(!page.contains(live), "{live} in:\n{page}");
    }
    assert_holds(page, ["default-src 'none'"]);
}

#[test]
fn a_bundle_holds_a_report_with_the_verdict_first_and_a_model_card() {
    let page = String::from_utf8(RELEASED.read("dist/v1/report.html")).unwrap();
    let body = &page[page.find("<body>").unwrap()..];
    let order = [
        "Passed every gate",
        "Quality against size",
        "Quality against speed",
        "register_barrier",
        "Fast One",
        "id=\"untested\"",
    ];
    assert!(order.map(|part| body.find(part).expect(part)).is_sorted());
    assert_holds(body, ["names no package that ships", "&lt;b&gt;died", "javascript:alert(1)"]);
    assert_inert(&page);
    assert!(!page.contains(RELEASED.path("").to_str().unwrap()));

    let card = String::from_utf8(RELEASED.read("dist/v1/README.md")).unwrap();
    assert!(card.starts_with("---\ntags: [\"on-device\",\"vulkan\",\"xnnpack\"]\n"), "{card}");
    assert_holds(card, ["# tiny v1", "| vulkan fp16 |", "## What was not tested", "compared on Fast One, Pixel 10"]);
}

#[test]
fn names_full_of_markup_stay_text_in_the_report_and_the_card() {
    let project = Project::empty();
    let mut release = RELEASED.json("dist/v1/release.json");
    for name in release["files"].as_object().unwrap().keys() {
        project.write(&format!("v1/{name}"), RELEASED.read(&format!("dist/v1/{name}")));
    }
    // A model's name is also its folder's, and so has no slash.
    release["models"][0]["name"] = MARKUP.replace('/', "").into();
    release["models"][0]["license"] = format!("x\n---\n{MARKUP}").into();
    release["tag"] = format!("</title>\u{202e}{MARKUP}").into();
    project.write("v1/release.json", release.to_string());

    let page = project.run("report v1", 0).stdout;
    assert_inert(&page);
    assert_holds(&page, ["<h3>&lt;img src=x onerror=&quot;alert(1)&quot;&gt;&#x27;&amp;amp;"]);
    let card = project.run("report v1 --format markdown", 0).stdout;
    assert_holds(&card, ["license: other\n", r"## \<img"]);
    assert_eq!(card.matches("<img").count(), card.matches(r"\<img").count());
}

#[test]
fn the_page_of_defaults_has_a_heat_map_and_charts_only_where_there_are_lengths() {
    let project = Project::empty();
    let quoted = format!("\"{}\"", MARKUP.replace('"', "\"\""));
    project.write("phones.csv", PHONES.replace("tiny", &quoted).replace("Fast One", &quoted));
    let page = project.run("defaults phones.csv --format html", 0).stdout;
    assert_inert(&page);
    let cells = ["class=\"gpu-3\"", "0.33×", "class=\"cpu-2\"", "2.50×", "class=\"failed\"", "not measured"];
    assert_holds(&page, cells);
    assert_holds(&page, ["1 model changes winner", "the GPU against the CPU", "<polyline", "&lt;img src=x"]);

    project.decide("", "m,xnnpack,fp32,a,2,1\nm,vulkan,fp16,a,2,1", "");
    let page = project.run("defaults results.csv --format html", 0).stdout;
    assert!(page.contains("No model changes winner") && !page.contains("<svg"), "{page}");
}
