//! The engine's log: one line for each event, in Flux's JSON keys or for a terminal.

use std::fmt;

use serde_json::{Map, Value};
use tracing::{Event, Subscriber, field::Field, level_filters::LevelFilter};
use tracing_subscriber::{
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    prelude::*,
    registry::LookupSpan,
};
use trimtab_core::{
    Key,
    report::{self, LogLine},
    text::printable,
};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Encoding {
    Json,
    Console,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Level {
    Trace,
    Debug,
    Info,
    Error,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum TimeFormat {
    Iso8601,
    Rfc3339,
    Rfc3339nano,
    Epoch,
    Millis,
}

/// Sends the log to standard error.
pub(crate) fn init(encoding: Encoding, level: Level, time: TimeFormat) {
    let level = match level {
        Level::Trace => LevelFilter::TRACE,
        Level::Debug => LevelFilter::DEBUG,
        Level::Info => LevelFilter::INFO,
        Level::Error => LevelFilter::ERROR,
    };
    // Libraries stay silent: at their finer levels they print request bodies.
    send_to_stderr(Targets::new().with_target("trimtab", level), encoding, time);
}

/// Only what runs log, and the engine's warnings.
pub(crate) fn init_for_guests() {
    let filter =
        Targets::new().with_target("trimtab", LevelFilter::WARN).with_target(module_path!(), LevelFilter::INFO);
    send_to_stderr(filter, Encoding::Console, TimeFormat::Rfc3339);
}

fn send_to_stderr(filter: Targets, encoding: Encoding, time: TimeFormat) {
    let lines = tracing_subscriber::fmt::layer().event_format(Lines { encoding, time }).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(filter).with(lines).init();
}

/// tracing needs each level as a constant.
macro_rules! at_level {
    ($level:expr, $call:ident!($($rest:tt)*)) => {
        match $level {
            report::Level::Trace => tracing::$call!(tracing::Level::TRACE $($rest)*),
            report::Level::Debug => tracing::$call!(tracing::Level::DEBUG $($rest)*),
            report::Level::Warn => tracing::$call!(tracing::Level::WARN $($rest)*),
            report::Level::Error => tracing::$call!(tracing::Level::ERROR $($rest)*),
            _ => tracing::$call!(tracing::Level::INFO $($rest)*),
        }
    };
}

pub(crate) fn is_enabled(level: report::Level) -> bool {
    at_level!(level, enabled!())
}

/// Writes a line about one run.
pub(crate) fn relay(
    controller: &str,
    key: &Key,
    id: &str,
    error: Option<&str>,
    LogLine { level, message, fields }: LogLine,
) {
    let fields = (!fields.is_empty()).then(|| Value::Object(fields).to_string());
    let (namespace, name) = (key.namespace(), key.name());
    at_level!(level, event!(, controller, namespace, name, reconcileID = id, error, fields, "{message}"));
}

struct Lines {
    encoding: Encoding,
    time: TimeFormat,
}

impl Lines {
    fn now(&self) -> Value {
        let now = jiff::Timestamp::now();
        match self.time {
            TimeFormat::Iso8601 => format!("{now:.3}").into(),
            TimeFormat::Rfc3339 => format!("{now:.0}").into(),
            TimeFormat::Rfc3339nano => format!("{now:.9}").into(),
            TimeFormat::Epoch => now.as_duration().as_secs_f64().into(),
            TimeFormat::Millis => now.as_millisecond().into(),
        }
    }
}

impl<S, N> FormatEvent<S, N> for Lines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let Fields(mut fields) = fields;
        let message = fields.remove("message").unwrap_or_default();
        let level = event.metadata().level().as_str().to_lowercase();
        match self.encoding {
            Encoding::Json => {
                write!(out, r#"{{"level":"{level}","ts":{},"msg":{message}"#, self.now())?;
                fields.iter().try_for_each(|(key, value)| write!(out, ",{}:{value}", Value::from(key.as_str())))?;
                writeln!(out, "}}")
            }
            Encoding::Console => {
                let text = |value: &Value| {
                    printable(&value.as_str().map_or_else(|| value.to_string(), Into::into)).replace('\n', "\\n")
                };
                write!(out, "{} {level:5} {}", text(&self.now()), text(&message))?;
                fields.iter().try_for_each(|(key, value)| write!(out, " {key}={}", text(value)))?;
                writeln!(out)
            }
        }
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl tracing::field::Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        // `fields` is JSON from a reconciler. It stays nested, so that it cannot pose as the engine's.
        let nested = (field.name() == "fields").then(|| serde_json::from_str(value).ok()).flatten();
        self.0.insert(field.name().into(), nested.unwrap_or_else(|| value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }
}
