//! A backend that dies just after one of its writes has landed.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use async_trait::async_trait;

use crate::{
    Backend, HostError, Object, Result,
    backend::{Answer, Call, Query, Write},
};

/// Passes `writes` successful writes on, loses the reply to the last, and then answers nothing.
pub struct CrashAfter {
    inner: Arc<dyn Backend>,
    left: AtomicUsize,
}

impl CrashAfter {
    pub fn new(inner: Arc<dyn Backend>, writes: usize) -> Self {
        Self { inner, left: AtomicUsize::new(writes) }
    }

    pub fn has_crashed(&self) -> bool {
        self.left.load(Ordering::Acquire) == 0
    }

    fn alive(&self) -> Result<()> {
        if self.has_crashed() { Err(HostError::unavailable("the engine crashed")) } else { Ok(()) }
    }

    async fn counted<T>(&self, write: impl Future<Output = Result<T>>) -> Result<T> {
        self.alive()?;
        let reply = write.await?;
        self.left.fetch_sub(1, Ordering::AcqRel);
        self.alive().map(|()| reply)
    }
}

#[async_trait]
impl Backend for CrashAfter {
    async fn read(&self, query: Query) -> Result<Answer> {
        self.alive()?;
        self.inner.read(query).await
    }

    async fn write(&self, write: Write) -> Result<Option<Object>> {
        self.counted(self.inner.write(write)).await
    }

    async fn call(&self, call: Call) -> Result<Answer> {
        self.alive()?;
        match &call {
            Call::Send(request) if !request.is_safe() => self.counted(self.inner.call(call)).await,
            _ => self.inner.call(call).await,
        }
    }
}
