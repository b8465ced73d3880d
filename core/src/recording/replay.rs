//! A backend that answers from a recording, for as long as the run asks the same.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;

use super::{Ask, Exchange, Recording};
use crate::{
    Backend, HostError, Object, Reconciler, Report, Result,
    backend::{Answer, Call, Query, Write},
    execute,
};

#[derive(Debug)]
pub struct Replayed {
    pub report: Report,
    /// How many of the recorded calls were made again, from the first on.
    pub repeated: usize,
    pub departure: Option<Departure>,
}

/// The first call that differs. At least one side is there.
#[derive(Clone, Debug)]
pub struct Departure {
    /// From 1.
    pub position: usize,
    pub recorded: Option<Ask>,
    pub made: Option<Ask>,
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |ask: &Option<Ask>| ask.as_ref().map_or_else(|| "end".into(), Ask::to_string);
        let (position, recorded, made) = (self.position, show(&self.recorded), show(&self.made));
        match recorded == made {
            true => write!(f, "call {position} ({made}) has other content than in the recording"),
            false => write!(f, "at call {position} the recorded run would {recorded}, and this one would {made}"),
        }
    }
}

impl Recording {
    /// Runs `reconciler` over the recorded input. From a departure on, every call fails.
    pub async fn replay(&self, reconciler: &dyn Reconciler) -> Replayed {
        let backend =
            Arc::new(Replay { exchanges: self.exchanges.clone(), withheld: self.withheld, cursor: Mutex::default() });
        let report = execute(reconciler, backend.clone(), Arc::new(self.setup.clone()), self.input.clone()).await;
        let Cursor { repeated, stray } = std::mem::take(&mut *backend.cursor());
        let recorded = self.exchanges.get(repeated).map(|exchange| exchange.ask.clone());
        let differs = recorded.is_some() || stray.is_some();
        Replayed {
            report,
            repeated,
            departure: differs.then_some(Departure { position: repeated + 1, recorded, made: stray }),
        }
    }
}

struct Replay {
    exchanges: Vec<Exchange>,
    withheld: bool,
    cursor: Mutex<Cursor>,
}

#[derive(Default)]
struct Cursor {
    repeated: usize,
    stray: Option<Ask>,
}

impl Replay {
    fn cursor(&self) -> MutexGuard<'_, Cursor> {
        self.cursor.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_same(&self, recorded: &Ask, made: &Ask) -> bool {
        match (recorded, made) {
            // The length of a pause comes from the seed, which may have been withheld.
            (Ask::Call(Call::Pause(_)), Ask::Call(Call::Pause(_))) => true,
            (Ask::Call(Call::Send(recorded)), Ask::Call(Call::Send(made))) if self.withheld => {
                recorded.method == made.method && recorded.place() == made.place()
            }
            _ => recorded == made,
        }
    }

    fn answer(&self, ask: Ask) -> Result<Answer> {
        let mut cursor = self.cursor();
        match self.exchanges.get(cursor.repeated) {
            Some(next) if cursor.stray.is_none() && self.is_same(&next.ask, &ask) => {
                cursor.repeated += 1;
                next.reply.clone().into()
            }
            _ => {
                cursor.stray.get_or_insert(ask);
                Err(HostError::unavailable("the recording has no reply to this call"))
            }
        }
    }
}

#[async_trait]
impl Backend for Replay {
    async fn read(&self, query: Query) -> Result<Answer> {
        self.answer(Ask::Read(query))
    }

    async fn write(&self, write: Write) -> Result<Option<Object>> {
        Ok(self.answer(Ask::Write(write))?.objects().pop())
    }

    async fn call(&self, call: Call) -> Result<Answer> {
        self.answer(Ask::Call(call))
    }
}
