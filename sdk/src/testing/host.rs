//! The contract's imports for a native build: the same calls on the same [`Run`] that the engine makes.

use std::cell::RefCell;

use trimtab_core::{
    HostError, Kind, Object, ObjectRef, Run,
    json::{options, parse},
};

use crate::host::{bindings::trimtab::controller as contract, types};

thread_local! {
    static CURRENT: RefCell<Option<Run>> = const { RefCell::new(None) };
}

/// Sends the calls that `export` makes on this thread to `run`.
pub(super) fn serving<T>(run: &Run, export: impl FnOnce() -> T) -> T {
    CURRENT.set(Some(run.share()));
    let returned = export();
    CURRENT.set(None);
    returned
}

pub(crate) fn current() -> Option<Run> {
    CURRENT.with_borrow(|run| run.as_ref().map(Run::share))
}

type Reply<T> = Result<T, types::HostError>;

fn call<T>(with: impl AsyncFnOnce(&Run) -> Result<T, HostError>) -> Reply<T> {
    let run = current().ok_or_else(|| HostError::bad_request("no run is under way on this thread"));
    let answered = run.and_then(|run| super::native::finish(with(&run)));
    answered.map_err(|HostError { code, reason, message, details, .. }| types::HostError {
        code,
        reason,
        message,
        details,
    })
}

fn text(object: Object) -> String {
    object.json().into()
}

fn reference(target: &types::ObjectRef) -> ObjectRef {
    let mut reference = Kind::new(&target.api_version, &target.kind).named(&target.name);
    reference.namespace.clone_from(&target.namespace);
    reference
}

pub(crate) mod objects {
    pub use contract::objects::PatchType;
    use trimtab_core::options::PatchType as How;

    use super::*;

    pub fn get(target: &types::ObjectRef, given: Option<&str>) -> Reply<Option<String>> {
        call(async |run| Ok(run.get(reference(target), options(given)?).await?.map(text)))
    }

    pub fn list(of: &types::Kind, given: Option<&str>) -> Reply<Vec<String>> {
        let kind = Kind::new(&of.api_version, &of.kind);
        call(async |run| Ok(run.list(&kind, options(given)?).await?.into_iter().map(text).collect()))
    }

    pub fn children(given: Option<&str>) -> Reply<Vec<String>> {
        call(async |run| Ok(run.children(options(given)?).await?.into_iter().map(text).collect()))
    }

    pub fn apply(body: &str, given: Option<&str>) -> Reply<String> {
        call(async |run| run.apply_tree(parse("body", body)?, options(given)?).await.map(text))
    }

    pub fn create(body: &str, given: Option<&str>) -> Reply<String> {
        call(async |run| run.create_tree(parse("body", body)?, options(given)?).await.map(text))
    }

    pub fn patch(target: &types::ObjectRef, how: PatchType, body: &str, given: Option<&str>) -> Reply<String> {
        let how = match how {
            PatchType::Merge => How::Merge,
            PatchType::JsonPatch => How::Json,
            PatchType::Strategic => How::Strategic,
            PatchType::Apply => How::Apply,
        };
        call(async |run| run.patch_tree(reference(target), how, parse("patch", body)?, options(given)?).await.map(text))
    }

    pub fn delete(target: &types::ObjectRef, given: Option<&str>) -> Reply<bool> {
        call(async |run| run.delete(reference(target), options(given)?).await)
    }

    pub fn prune(given: Option<&str>) -> Reply<()> {
        call(async |run| run.prune(options(given)?))
    }

    pub fn keep(target: &types::ObjectRef) -> Reply<()> {
        call(async |run| run.keep(reference(target)).await)
    }
}

pub(crate) mod status {
    pub use contract::status::State;
    use serde_json::Value;

    use super::*;

    pub fn set(fields: &str) -> Reply<()> {
        call(async |run| run.set_status(&parse::<Value>("status", fields)?))
    }

    pub fn flush() -> Reply<()> {
        call(Run::flush_status)
    }

    pub fn get_condition(name: &str) -> Option<String> {
        serde_json::to_string(&current()?.condition(name)?).ok()
    }

    pub fn set_condition(name: &str, state: State, reason: &str, message: &str) -> Reply<()> {
        let state = match state {
            State::IsTrue => crate::State::True,
            State::IsFalse => crate::State::False,
            State::Unknown => crate::State::Unknown,
        };
        call(async |run| run.set_condition(name, state, reason, message))
    }

    pub fn remove_condition(name: &str) -> Reply<()> {
        call(async |run| run.remove_condition(name))
    }

    pub fn summarize(into: &str, given: Option<&str>) -> Reply<()> {
        call(async |run| run.summarize(into, options(given)?))
    }

    pub fn mirror(into: &str, source: &str, given: Option<&str>) -> Reply<()> {
        call(async |run| run.mirror(into, &parse::<Value>("source", source)?, options(given)?))
    }

    pub fn aggregate(into: &str, sources: &[String], given: Option<&str>) -> Reply<()> {
        let sources: Result<Vec<Value>, _> = sources.iter().map(|source| parse("source", source)).collect();
        call(async |run| run.aggregate(into, &sources?, options(given)?))
    }
}

pub(crate) mod events {
    pub use contract::events::Severity;

    use super::*;

    pub fn emit(severity: Severity, reason: &str, message: &str, given: Option<&str>) -> Reply<()> {
        let severity = match severity {
            Severity::Trace => crate::Severity::Trace,
            Severity::Normal => crate::Severity::Normal,
            Severity::Warning => crate::Severity::Warning,
        };
        call(async |run| run.emit(severity, reason, message, options(given)?).await)
    }
}

pub(crate) mod watches {
    use super::*;

    pub fn start(watch: &str) -> Reply<()> {
        call(async |run| run.start_watch(parse("watch", watch)?).await)
    }

    pub fn stop(watch: &str) -> Reply<bool> {
        call(async |run| run.stop_watch(parse("watch", watch)?).await)
    }

    pub fn active() -> Vec<String> {
        call(Run::watches).iter().flatten().filter_map(|watch| serde_json::to_string(watch).ok()).collect()
    }
}

pub(crate) mod env {
    pub use contract::env::Level;

    use super::*;

    /// The test harness shows it if the test fails.
    pub fn log(level: Level, message: &str, fields: Option<&str>) {
        eprintln!("{}: {message} {}", format!("{level:?}").trim_start_matches("Level::"), fields.unwrap_or_default());
    }

    pub fn now() -> u64 {
        current().map_or(0, |run| run.now_ms())
    }

    pub fn random(length: u32) -> Vec<u8> {
        call(async |run| run.random(length as usize)).unwrap_or_default()
    }

    pub fn metric(name: &str, value: f64, labels: &[(String, String)]) -> Reply<()> {
        call(async |run| run.metric(name, value, labels))
    }
}

pub(crate) mod outbound {
    use trimtab_core::outbound::HttpResponse;

    use super::*;

    pub fn send(
        method: &str,
        url: &str,
        headers: &[(String, String)],
        body: &[u8],
        given: Option<&str>,
    ) -> Reply<HttpResponse> {
        call(async |run| run.send_http(method, url.into(), headers.into(), body.into(), options(given)?).await)
    }
}
