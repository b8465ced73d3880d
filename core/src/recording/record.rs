//! A backend that notes all that passes through it.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;

use super::{Ask, Exchange, FORMAT, MAX_BYTES, Recording, Reply, VERSION};
use crate::{
    Backend, HostError, Input, Object, Outcome, Result, Setup,
    backend::{Answer, Call, Query, Write},
};

pub struct Record {
    inner: Arc<dyn Backend>,
    input: Input,
    /// The exchanges, and their size in bytes.
    tape: Mutex<(Vec<Exchange>, usize)>,
}

impl Record {
    pub fn new(inner: Arc<dyn Backend>, input: &Input) -> Self {
        Self { inner, input: input.clone(), tape: Mutex::default() }
    }

    /// It holds Secret values, until [`Recording::without_secrets`].
    pub fn finish(&self, setup: &Setup, outcome: &Outcome) -> Result<Recording> {
        let (exchanges, bytes) = std::mem::take(&mut *self.tape.lock().unwrap_or_else(PoisonError::into_inner));
        if bytes > MAX_BYTES {
            return Err(HostError::limit(format!("the run handled {bytes} bytes; a recording holds {MAX_BYTES}")));
        }
        Ok(Recording {
            format: FORMAT.into(),
            version: VERSION,
            module: String::new(),
            withheld: false,
            outcome: outcome.clone(),
            setup: setup.clone(),
            input: self.input.clone(),
            exchanges,
        })
    }

    fn note(&self, ask: Ask, answer: Result<Answer>) -> Result<Answer> {
        let reply = Reply::from(answer.clone());
        let replied = match &reply {
            Reply::Objects(objects) => objects.iter().map(|whole| whole.0.json().len()).sum(),
            Reply::Response(response) => response.body.len(),
            _ => 0,
        };
        let (exchanges, bytes) = &mut *self.tape.lock().unwrap_or_else(PoisonError::into_inner);
        *bytes += replied + serde_json::to_string(&ask).map_or(0, |text| text.len());
        if *bytes <= MAX_BYTES {
            exchanges.push(Exchange { ask, reply });
        }
        answer
    }
}

#[async_trait]
impl Backend for Record {
    async fn read(&self, query: Query) -> Result<Answer> {
        self.note(Ask::Read(query.clone()), self.inner.read(query).await)
    }

    async fn write(&self, write: Write) -> Result<Option<Object>> {
        let noted = self.note(Ask::Write(write.clone()), self.inner.write(write).await.map(Answer::one));
        Ok(noted?.objects().pop())
    }

    async fn call(&self, call: Call) -> Result<Answer> {
        self.note(Ask::Call(call.clone()), self.inner.call(call).await)
    }
}
