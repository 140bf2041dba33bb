//! Users' text cannot give orders to a CI system that reads the log.

use crate::assert_holds;
use crate::project::{Project, Ran, run};

const ORDERS: &str = "x\n::error::a\r\n \t::add-mask::b\r::stop-commands::c ##[error]d ##vso[task.complete]";

#[track_caller]
fn assert_gives_no_order(Ran { stdout, stderr }: Ran) {
    let log = format!("{stdout}\n{stderr}");
    assert_holds(&log, ["add-mask"]);
    assert!(log.split(['\n', '\r']).all(|line| !line.trim_start().starts_with("::")), "{log}");
    assert!(!log.contains("##[") && !log.contains("##vso["), "{log}");
}

#[test]
fn no_plan_warning_or_error_has_a_line_that_a_ci_system_would_obey() {
    let (project, quoted) = (Project::embedder(), serde_json::json!(ORDERS));
    project
        .write("phones.csv", format!("model,backend,precision,device,median_ms,\"{ORDERS}\"\ntiny,xnnpack,int8,a,1,"));
    let waiver = format!("[[audit.waivers]]\nfix = \"executorch-22147\"\nreason = {quoted}\nexpires = 2999-01-01");
    project.with_tables(&format!("[defaults]\nresults = [\"phones.csv\"]\n{waiver}"));
    let plan = project.run("plan", 0);
    assert_holds(&plan.stdout, ["x\\n::error::a"]);
    assert_gives_no_order(plan);
    assert_gives_no_order(project.run("defaults phones.csv", 0));
    assert_gives_no_order(run(project.command("defaults").arg(ORDERS), 2));
    assert_gives_no_order(run(project.command("defaults phones.csv --format").arg(ORDERS), 2));

    let json = project.run("plan --format json", 0);
    assert_eq!(json.json()["waivers"][0]["reason"], quoted);
    assert_gives_no_order(json);
}
