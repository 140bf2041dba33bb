"""Validates a bundle's bill of materials against CycloneDX's strict schema, and its provenance with in-toto's bindings.

usage: check_attestations.py DIR/TAG
"""

import json
import sys
from pathlib import Path

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from google.protobuf import json_format
from in_toto_attestation.predicates.provenance.v1 import provenance_pb2
from in_toto_attestation.v1 import statement, statement_pb2


def check_bill(text: str) -> None:
    if error := JsonStrictValidator(SchemaVersion.V1_6).validate_str(text):
        sys.exit(f"bom.cdx.json: {error}")
    # The schema cannot say that references are unique and lead somewhere.
    bill = json.loads(text)
    declared = [component["bom-ref"] for component in [bill["metadata"]["component"], *bill["components"]]]
    used = {name for entry in bill["dependencies"] for name in [entry["ref"], *entry["dependsOn"]]}
    if sorted(declared) != sorted(used):
        sys.exit(f"bom.cdx.json: references do not match components: {used ^ set(declared)}")
    print(f"bom.cdx.json is valid, with {len(bill['components'])} components")


def check_provenance(text: str) -> None:
    # Parsing refuses a field that the definitions lack.
    parsed = json_format.Parse(text, statement_pb2.Statement())
    statement.Statement.copy_from_pb(parsed).validate()
    provenance = json_format.ParseDict(json.loads(text)["predicate"], provenance_pb2.Provenance())
    inputs = provenance.build_definition.resolved_dependencies
    print(f"provenance.intoto.json is valid, with {len(parsed.subject)} subjects and {len(inputs)} inputs")


if __name__ == "__main__":
    bundle = Path(sys.argv[1])
    check_bill((bundle / "bom.cdx.json").read_text())
    check_provenance((bundle / "provenance.intoto.json").read_text())
