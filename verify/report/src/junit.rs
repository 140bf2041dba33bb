//! An audit as a JUnit suite, with a test case for each check.

use modelcut_io::Error;
use modelcut_manifests::audit::{Audit, Status, Verdict};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::{one_line, outline};

pub fn junit(audit: &Audit) -> Result<String, Error> {
    let mut suite = TestSuite::new(one_line(&audit.target.name));
    suite.add_property(("target.sha256", audit.target.sha256.to_string().as_str()));
    suite.add_property(("ledger.sha256", audit.ledger.sha256.to_string().as_str()));
    let checks = outline::checks(audit);
    for check in &checks {
        // What does not apply, is waived or had no say was not shown to be there, so it is not a success.
        let outcome =
            check.rule.outcome.filter(|outcome| *outcome != Status::Pass || check.verdict == Verdict::Present);
        let message = format!("{} {}", check.verdict, check.remark());
        let evidence = check.items.iter().flat_map(|item| item.outline(item.lines.clone())).map(|line| line + "\n");
        suite.add_test_case(case(check.id, outcome, message.trim_end(), evidence.collect()));
    }
    // An audit that recognised no runtime has no check to fail.
    if audit.status != Status::Pass && checks.iter().all(|check| check.rule.outcome <= Some(Status::Pass)) {
        suite.add_test_case(case("runtime", Some(audit.status), &outline::conclusion(audit), String::new()));
    }
    let notes = outline::notes(audit);
    if !notes.is_empty() {
        suite.set_system_out(notes.join("\n"));
    }
    let mut report = Report::new("modelcut verify");
    report.add_test_suite(suite);
    report.to_string().map_err(|error| Error::new("the JUnit report", error, "choose another format"))
}

fn case(name: &str, outcome: Option<Status>, message: &str, evidence: String) -> TestCase {
    let mut status = match outcome {
        Some(Status::Pass) => TestCaseStatus::success(),
        Some(Status::Fail) => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Some(Status::Undecided) => TestCaseStatus::non_success(NonSuccessKind::Error),
        None => TestCaseStatus::skipped(),
    };
    status.set_message(message);
    let mut case = TestCase::new(name, status);
    case.set_classname("modelcut.verify");
    if !evidence.is_empty() {
        case.set_system_out(evidence);
    }
    case
}
