//! The [`Engine`]: starts, updates and stops controllers, and runs their workers. It knows nothing
//! of WebAssembly.

mod client;
mod direct;
mod engine;
mod error;
mod fight;
mod guarded;
mod hub;
mod insight;
mod journal;
mod lifecycle;
mod live;
mod mapper;
mod notification;
mod options;
mod output;
mod plan;
mod preview;
mod running;
mod spec;
mod state;
mod tap;
mod upkeep;
mod wake;
mod watch_set;
mod watches;
mod worker;

pub use client::CachedClient;
pub(crate) use direct::Direct;
pub use engine::Engine;
pub use error::Error;
pub(crate) use guarded::{Guarded, PANIC, TIMEOUT};
pub(crate) use hub::Hub;
pub(crate) use insight::{Figures, Insight, Wait};
pub(crate) use journal::{Cause, Ending, Entry};
pub use lifecycle::{Stage, StopSignal};
pub use notification::Notification;
pub use options::EngineOptions;
pub(crate) use options::feature_gates;
pub(crate) use preview::{Change, Consequence, Forecast, Tally, preview};
pub(crate) use running::Health;
pub use spec::{ControllerSpec, ObjectEvent};
pub(crate) use watch_set::Scope;
pub(crate) use worker::new_input;
