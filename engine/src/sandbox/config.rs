//! Checks a configuration against a module's `configSchema`. The schema is the module's, but it
//! runs outside the sandbox, so it may do nothing that could loop, blow up or fetch.

use serde_json::{Map, Value};
use trimtab_core::{manifest::Manifest, text::cut};

const MAX_SCHEMA_BYTES: usize = 64 << 10;
/// Their cost grows exponentially with nesting, or has no bound at all.
const REFUSED_KEYWORDS: [&str; 5] =
    ["$ref", "$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems"];

pub(crate) fn check_config(manifest: &Manifest, config: &Map<String, Value>) -> Result<(), String> {
    let Some(schema) = &manifest.config_schema else { return Ok(()) };
    let text = schema.to_string();
    if text.len() > MAX_SCHEMA_BYTES {
        return Err(format!("bad manifest: configSchema may have {MAX_SCHEMA_BYTES} bytes"));
    }
    if let Some(keyword) = REFUSED_KEYWORDS.iter().find(|keyword| text.contains(&format!("\"{keyword}\":"))) {
        return Err(format!("bad manifest: configSchema may not use {keyword}; write the schema out in place"));
    }
    let linear_patterns = jsonschema::PatternOptions::regex().size_limit(1 << 18);
    let validator = jsonschema::options().with_pattern_options(linear_patterns).build(schema);
    let validator =
        validator.map_err(|error| format!("bad manifest: configSchema: {}", cut(&error.to_string(), 512)))?;
    // Values are masked, since people do put secrets in configuration.
    validator.validate(&config.clone().into()).map_err(|error| {
        let place = error.instance_path().as_str().replace('/', ".");
        cut(&format!("config{place} does not fit the module's configSchema: {}", error.masked()), 1024).into()
    })
}
