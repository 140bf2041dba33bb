//! JSON Schemas, made from the very types that files are read into and reports are written from.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;

/// Of a file that modelcut stores. Whatever an earlier version left out is optional.
pub fn stored<T: JsonSchema>() -> Schema {
    open_to_new_keys(SchemaSettings::draft2020_12().for_deserialize()).into_generator().into_root_schema_for::<T>()
}

/// Of what a command prints.
pub fn report<T: JsonSchema>() -> Schema {
    open_to_new_keys(SchemaSettings::draft2020_12().for_serialize()).into_generator().into_root_schema_for::<T>()
}

/// Some types are shared with the manifest, where an unknown key is a mistake. In our output it is a later version's.
fn open_to_new_keys(settings: SchemaSettings) -> SchemaSettings {
    settings.with_transform(RecursiveTransform(|schema: &mut Schema| {
        for keyword in ["additionalProperties", "unevaluatedProperties"] {
            if schema.get(keyword) == Some(&Value::Bool(false)) {
                schema.remove(keyword);
            }
        }
    }))
}
