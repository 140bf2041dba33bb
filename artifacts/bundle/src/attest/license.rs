//! Licences as CycloneDX names them.

use serde_json::{Value, json};

/// The SPDX identifiers that model cards use, there in lower case. CycloneDX allows no `id` that SPDX does not list.
const SPDX: &str = "AFL-3.0 AGPL-3.0 Apache-2.0 Artistic-2.0 BSD-2-Clause BSD-3-Clause BSD-3-Clause-Clear BSL-1.0 \
    CC-BY-2.0 CC-BY-2.5 CC-BY-3.0 CC-BY-4.0 CC-BY-NC-2.0 CC-BY-NC-3.0 CC-BY-NC-4.0 CC-BY-NC-ND-3.0 CC-BY-NC-ND-4.0 \
    CC-BY-NC-SA-2.0 CC-BY-NC-SA-3.0 CC-BY-NC-SA-4.0 CC-BY-ND-4.0 CC-BY-SA-3.0 CC-BY-SA-4.0 CC0-1.0 \
    CDLA-Permissive-1.0 CDLA-Permissive-2.0 CDLA-Sharing-1.0 ECL-2.0 EPL-1.0 EPL-2.0 EUPL-1.1 EUPL-1.2 GPL-2.0 \
    GPL-3.0 ISC LGPL-2.1 LGPL-3.0 MIT MPL-2.0 MS-PL NCSA OSL-3.0 Unlicense WTFPL Zlib";

/// What the upstream project of each runtime that an audit recognises declares.
const RUNTIMES: [(&str, &str); 4] =
    [("executorch", "BSD-3-Clause"), ("ggml", "MIT"), ("litert-lm", "Apache-2.0"), ("mediapipe", "Apache-2.0")];

/// A component's `licenses`, or null if it declares none.
pub(super) fn declared(license: Option<&str>) -> Value {
    let Some(license) = license else { return Value::Null };
    let (key, value) = match SPDX.split(' ').find(|id| id.eq_ignore_ascii_case(license)) {
        Some(id) => ("id", id),
        None => ("name", license),
    };
    json!([{ "license": { key: value, "acknowledgement": "declared" } }])
}

pub(super) fn of_runtime(name: &str) -> Value {
    declared(RUNTIMES.iter().find(|(runtime, _)| *runtime == name).map(|(_, license)| *license))
}
