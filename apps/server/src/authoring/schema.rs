//! `schema`: a JSON Schema of the app file, for completion and help in editors. `check` finds far more mistakes.

use millrace_config::SchemaWriter;
use millrace_runtime::plan::APP_FILE;
use serde_json::Value;

pub(crate) fn editor_schema() -> Value {
    millrace_connectors::registry::register_databases();
    let mut writer = SchemaWriter::default();
    let mut schema = writer.schema_of(&APP_FILE.sections);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "Millrace app".into();
    schema["required"] = APP_FILE.required.to_vec().into();
    schema["definitions"] = writer.definitions.into();
    schema
}
