//! The report, the model card, and the page of `defaults`.

use serde_json::json;

use super::{HEADER, MARKUP, PHONES, RELEASED, hosted};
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
    project.copy_of_released("v1", |release| {
        // A model's name is also its folder's, and so has no slash.
        release["models"][0]["name"] = MARKUP.replace('/', "").into();
        release["models"][0]["license"] = format!("x\n---\n{MARKUP}").into();
        release["tag"] = format!("</title>\u{202e}{MARKUP}").into();
        hosted(release, MARKUP);
    });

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

#[test]
fn each_file_is_shown_against_each_runtime_with_those_that_could_not_be_hosted() {
    let project = Project::empty();
    project.copy_of_released("v1", |release| hosted(release, "npm:app@1.0.0"));
    let reasons = ["it is built for Apple", "it has no Vulkan backend"];
    let page = project.run("report v1", 0).stdout;
    assert_holds(&page, reasons);
    assert_holds(
        &page,
        ["Run on 1 runtime that the app ships", "app 1.0.0<small>ships</small><small>android-x86_64", "<b>not run</b>"],
    );
    assert_eq!(page.matches("<b>pass</b>").count(), 3);
    let card = project.run("report v1 --format markdown", 0).stdout;
    assert_holds(&card, reasons);
    assert_holds(card, ["| tiny xnnpack fp32 | pass, cosine 1.000000 | pass, cosine 1.000000 |", " | not run |\n"]);
}

#[test]
fn a_waiver_that_one_package_used_is_shown_once_and_that_package_has_no_plain_pass() {
    let project = Project::empty();
    project.copy_of_released("v1", |release| {
        let waiver = |state| json!([{ "waiver": { "fix": "ours-1", "reason": "It is our risk.", "expires": "2999-01-01" }, "state": state }]);
        let mut app = release["audits"][0].clone();
        (app["target"]["name"], app["waivers"]) = (json!("app.apk"), waiver("used"));
        release["audits"][0]["waivers"] = waiver("unused");
        release["audits"].as_array_mut().unwrap().push(app);
    });
    let page = project.run("report v1", 0).stdout;
    assert_holds(
        &page,
        ["Waived in app.apk, until 2999-01-01", r#"app.apk</b> <span class="pill warn">pass, 1 waived"#],
    );
    assert!(!page.contains("unused") && !page.contains("No package needed"), "{page}");
    // Evidence stays folded away, and only the plots are open.
    assert_eq!([page.matches("It is our risk.").count(), page.matches("<details open").count()], [1, 1]);
    let card = project.run("report v1 --format markdown", 0).stdout;
    assert!(card.contains("- `ours-1` in `app.apk`, until 2999-01-01") && !card.contains("our risk"), "{card}");
}

#[test]
fn a_cosine_of_0_9995_is_drawn_beside_a_perfect_one() {
    let project = Project::empty();
    project.copy_of_released("v1", |release| {
        release["models"][0]["variants"][1]["smoke"]["quality"]["cosine"]["mean"] = json!(0.9995);
    });
    let page = project.run("report v1", 0).stdout;
    let heights = page.split(" cy=\"").skip(1).map(|rest| rest.split('"').next().unwrap().parse::<f64>().unwrap());
    let heights = Vec::from_iter(heights);
    assert!(heights.len() == 4 && (0.5..4.0).contains(&(heights[1] - heights[0])), "{heights:?}");
}

#[test]
fn the_page_of_a_large_fleet_stays_small_and_counts_what_it_leaves_out() {
    let phone = |number| format!("\nm,xnnpack,fp32,p{number},9,1\nm,vulkan,fp16,p{number},3,1");
    let project = Project::empty();
    project.write("phones.csv", HEADER.to_owned() + &String::from_iter((0..500).map(phone)));
    let page = project.run("defaults phones.csv --format html", 0).stdout;
    assert_holds(&page, ["24 of 500 devices", "And 400 more"]);
    assert!(page.len() < 200_000, "{}", page.len());
}
