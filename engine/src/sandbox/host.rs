//! The contract's imports. Each only translates: what a call means is decided by [`Run`].

use serde_json::{Map, Value};
use trimtab_core::{
    HostError, Kind, Object, ObjectRef, Run,
    conditions::State,
    json::{options, parse},
    limits,
    options::PatchType,
    report::{Level, Severity},
};

use super::{
    bindings::{env, events, objects, outbound, status, types, watches},
    memory::Budget,
    wasi::Wasi,
};

type Reply<T> = Result<T, types::HostError>;

pub(super) struct Host {
    pub run: Run,
    pub budget: Budget,
    /// The last line that was logged with the field `panic`, which explains the trap after it.
    pub panic: Option<String>,
    pub wasi: Option<Box<Wasi>>,
}

impl From<HostError> for types::HostError {
    fn from(error: HostError) -> Self {
        Self { code: error.code, reason: error.reason, message: error.message, details: error.details }
    }
}

impl From<types::ObjectRef> for ObjectRef {
    fn from(target: types::ObjectRef) -> Self {
        let mut reference = Kind::new(&target.api_version, &target.kind).named(target.name);
        reference.namespace = target.namespace;
        reference
    }
}

fn text(object: Object) -> String {
    object.json().into()
}

impl types::Host for Host {}

impl objects::Host for Host {
    async fn get(&mut self, target: types::ObjectRef, given: Option<String>) -> Reply<Option<String>> {
        Ok(self.run.get(target.into(), options(given.as_deref())?).await?.map(text))
    }

    async fn list(&mut self, of: types::Kind, given: Option<String>) -> Reply<Vec<String>> {
        let found = self.run.list(&Kind::new(&of.api_version, &of.kind), options(given.as_deref())?).await?;
        Ok(found.into_iter().map(text).collect())
    }

    async fn children(&mut self, given: Option<String>) -> Reply<Vec<String>> {
        Ok(self.run.children(options(given.as_deref())?).await?.into_iter().map(text).collect())
    }

    async fn apply(&mut self, body: String, given: Option<String>) -> Reply<String> {
        Ok(text(self.run.apply_tree(parse("body", &body)?, options(given.as_deref())?).await?))
    }

    async fn create(&mut self, body: String, given: Option<String>) -> Reply<String> {
        Ok(text(self.run.create_tree(parse("body", &body)?, options(given.as_deref())?).await?))
    }

    async fn patch(
        &mut self,
        target: types::ObjectRef,
        how: objects::PatchType,
        body: String,
        given: Option<String>,
    ) -> Reply<String> {
        let how = match how {
            objects::PatchType::Merge => PatchType::Merge,
            objects::PatchType::JsonPatch => PatchType::Json,
            objects::PatchType::Strategic => PatchType::Strategic,
            objects::PatchType::Apply => PatchType::Apply,
        };
        Ok(text(self.run.patch_tree(target.into(), how, parse("patch", &body)?, options(given.as_deref())?).await?))
    }

    async fn delete(&mut self, target: types::ObjectRef, given: Option<String>) -> Reply<bool> {
        Ok(self.run.delete(target.into(), options(given.as_deref())?).await?)
    }

    fn prune(&mut self, given: Option<String>) -> Reply<()> {
        Ok(self.run.prune(options(given.as_deref())?)?)
    }

    async fn keep(&mut self, target: types::ObjectRef) -> Reply<()> {
        Ok(self.run.keep(target.into()).await?)
    }
}

impl status::Host for Host {
    fn set(&mut self, fields: String) -> Reply<()> {
        Ok(self.run.set_status(&parse::<Value>("status", &fields)?)?)
    }

    async fn flush(&mut self) -> Reply<()> {
        Ok(self.run.flush_status().await?)
    }

    fn get_condition(&mut self, name: String) -> Option<String> {
        serde_json::to_string(&self.run.condition(&name)?).ok()
    }

    fn set_condition(&mut self, name: String, state: status::State, reason: String, message: String) -> Reply<()> {
        let state = match state {
            status::State::IsTrue => State::True,
            status::State::IsFalse => State::False,
            status::State::Unknown => State::Unknown,
        };
        Ok(self.run.set_condition(&name, state, &reason, &message)?)
    }

    fn remove_condition(&mut self, name: String) -> Reply<()> {
        Ok(self.run.remove_condition(&name)?)
    }

    fn summarize(&mut self, into: String, given: Option<String>) -> Reply<()> {
        Ok(self.run.summarize(&into, options(given.as_deref())?)?)
    }

    fn mirror(&mut self, into: String, source: String, given: Option<String>) -> Reply<()> {
        Ok(self.run.mirror(&into, &parse::<Value>("source", &source)?, options(given.as_deref())?)?)
    }

    fn aggregate(&mut self, into: String, sources: Vec<String>, given: Option<String>) -> Reply<()> {
        let sources: Vec<Value> = sources.iter().map(|source| parse("source", source)).collect::<Result<_, _>>()?;
        Ok(self.run.aggregate(&into, &sources, options(given.as_deref())?)?)
    }
}

impl events::Host for Host {
    async fn emit(
        &mut self,
        severity: events::Severity,
        reason: String,
        message: String,
        given: Option<String>,
    ) -> Reply<()> {
        let severity = match severity {
            events::Severity::Trace => Severity::Trace,
            events::Severity::Normal => Severity::Normal,
            events::Severity::Warning => Severity::Warning,
        };
        Ok(self.run.emit(severity, &reason, &message, options(given.as_deref())?).await?)
    }
}

impl watches::Host for Host {
    async fn start(&mut self, watch: String) -> Reply<()> {
        Ok(self.run.start_watch(parse("watch", &watch)?).await?)
    }

    async fn stop(&mut self, watch: String) -> Reply<bool> {
        Ok(self.run.stop_watch(parse("watch", &watch)?).await?)
    }

    async fn active(&mut self) -> Vec<String> {
        self.run
            .watches()
            .await
            .unwrap_or_default()
            .iter()
            .filter_map(|watch| serde_json::to_string(watch).ok())
            .collect()
    }
}

impl env::Host for Host {
    fn log(&mut self, level: env::Level, message: String, fields: Option<String>) {
        let level = match level {
            env::Level::Trace => Level::Trace,
            env::Level::Debug => Level::Debug,
            env::Level::Info => Level::Info,
            env::Level::Warn => Level::Warn,
            env::Level::Error => Level::Error,
        };
        let unusable = || Map::from_iter([("fieldsDropped".into(), true.into())]);
        let read = |text: String| {
            (text.len() <= limits::LOG_BYTES)
                .then(|| serde_json::from_str(&text).ok())
                .flatten()
                .unwrap_or_else(unusable)
        };
        let fields = fields.map(read).unwrap_or_default();
        if fields.contains_key("panic") {
            self.panic = Some(message);
        } else {
            self.run.log(level, &message, fields);
        }
    }

    fn now(&mut self) -> u64 {
        self.run.now_ms()
    }

    fn random(&mut self, length: u32) -> wasmtime::Result<Vec<u8>> {
        Ok(self.run.random(length as usize)?)
    }

    fn metric(&mut self, name: String, value: f64, labels: Vec<(String, String)>) -> Reply<()> {
        Ok(self.run.metric(&name, value, &labels)?)
    }
}

impl outbound::Host for Host {
    async fn send(
        &mut self,
        method: String,
        url: String,
        headers: Vec<(String, String)>,
        body: Vec<u8>,
        given: Option<String>,
    ) -> Reply<outbound::Response> {
        let reply = self.run.send_http(&method, url, headers, body, options(given.as_deref())?).await?;
        Ok(outbound::Response { status: reply.status, headers: reply.headers, body: reply.body })
    }
}
