//! Runs a closure through `execute`, over a backend that holds only the reconciled object.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde_json::{Value, json};
use trimtab_core::{
    Backend, Input, Key, Kind, Object, Outcome, Reconciler, Report, Result, Run, Setup,
    backend::{Answer, Call, Query, Verb, Write},
    manifest::ControllerManifest,
};

struct OneObject(Mutex<Value>);

fn kind() -> Kind {
    Kind::new("example.com/v1", "Widget")
}

#[async_trait]
impl Backend for OneObject {
    async fn read(&self, query: Query) -> Result<Answer> {
        panic!("unexpected {query:?}")
    }

    async fn write(&self, write: Write) -> Result<Option<Object>> {
        let Verb::Patch { body, .. } = write.verb else { panic!("unexpected {write:?}") };
        let mut stored = self.0.lock().unwrap();
        json_patch::merge(&mut stored, &body);
        Object::from_json(&stored.to_string(), &kind()).map(Some)
    }

    async fn call(&self, call: Call) -> Result<Answer> {
        panic!("unexpected {call:?}")
    }
}

struct Closure<F>(F);

#[async_trait]
impl<F: Fn(&Run) -> Result<Outcome> + Send + Sync> Reconciler for Closure<F> {
    async fn reconcile(&self, run: &Run) -> Result<Outcome> {
        self.0(run)
    }
}

/// The report, and the object as it is stored afterwards.
pub fn run(mut subject: Value, reconcile: impl Fn(&Run) -> Result<Outcome> + Send + Sync) -> (Report, Value) {
    json_patch::merge(&mut subject, &json!({"metadata": {"name": "a", "uid": "1", "resourceVersion": "1"}}));
    let input = Input::new(Object::from_json(&subject.to_string(), &kind()).unwrap(), 0, [0; 32]);
    let manifest = ControllerManifest { status: Some(true), ..ControllerManifest::new("widget", &kind()) };
    let (backend, setup) =
        (Arc::new(OneObject(Mutex::new(subject))), Arc::new(Setup::new(Key::new(None, "test"), manifest)));
    let report = futures::executor::block_on(trimtab_core::execute(&Closure(reconcile), backend.clone(), setup, input));
    (report, backend.0.lock().unwrap().clone())
}
