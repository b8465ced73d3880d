//! Sends `log` records and a panic's message to the engine.

use log::kv;
use serde_json::{Map, Value};

use crate::host::env::{self, Level};

pub(crate) fn install() {
    if log::set_logger(&ToEngine).is_ok() {
        log::set_max_level(log::LevelFilter::Trace);
    }
    // In a test, the harness reports a panic.
    #[cfg(target_arch = "wasm32")]
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|place| format!(" at {}:{}", place.file(), place.line())).unwrap_or_default();
        let message = format!("panicked{place}: {}", panic.payload_as_str().unwrap_or("no message"));
        env::log(Level::Error, &message, Some(r#"{"panic":true}"#));
    }));
}

struct ToEngine;

impl log::Log for ToEngine {
    fn enabled(&self, _: &log::Metadata) -> bool {
        // In a test, what the rest of the process logs is not the module's.
        #[cfg(not(target_arch = "wasm32"))]
        return crate::testing::host::current().is_some();
        #[cfg(target_arch = "wasm32")]
        true
    }

    fn log(&self, record: &log::Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let level = match record.level() {
            log::Level::Trace => Level::Trace,
            log::Level::Debug => Level::Debug,
            log::Level::Info => Level::Info,
            log::Level::Warn => Level::Warn,
            log::Level::Error => Level::Error,
        };
        let mut fields = Fields(Map::new());
        record.key_values().visit(&mut fields).ok();
        let fields = (!fields.0.is_empty()).then(|| Value::Object(fields.0).to_string());
        env::log(level, &record.args().to_string(), fields.as_deref());
    }

    fn flush(&self) {}
}

struct Fields(Map<String, Value>);

impl<'a> kv::VisitSource<'a> for Fields {
    fn visit_pair(&mut self, key: kv::Key<'a>, value: kv::Value<'a>) -> Result<(), kv::Error> {
        let typed = value.to_i64().map(Value::from).or_else(|| value.to_bool().map(Value::from));
        self.0.insert(key.to_string(), typed.unwrap_or_else(|| value.to_string().into()));
        Ok(())
    }
}
