//! What the engine tells the program that embeds it.

use trimtab_core::{Key, Kind};

/// Something that happened to a controller. A failure that will be retried is not among these.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Notification {
    /// Its workers began.
    #[non_exhaustive]
    Started {
        /// The controller's name.
        controller: String,
    },
    /// It was stopped, or failed and was removed.
    #[non_exhaustive]
    Stopped {
        /// The controller's name.
        controller: String,
        /// Why it failed, if it did.
        error: Option<String>,
    },
    /// An object failed as often as allowed, and is left until it next changes.
    #[non_exhaustive]
    RetriesExhausted {
        /// The controller's name.
        controller: String,
        /// The object.
        key: Key,
        /// The last failure.
        error: String,
    },
    /// A run panicked.
    #[non_exhaustive]
    Panicked {
        /// The controller's name.
        controller: String,
        /// The object.
        key: Key,
        /// The panic's message.
        message: String,
    },
    /// One of its informers could not list or watch, and is trying again.
    #[non_exhaustive]
    CacheError {
        /// The controller's name.
        controller: String,
        /// The informer's kind.
        kind: Kind,
        /// The failure.
        error: String,
    },
}
