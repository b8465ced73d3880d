//! What one run may make the host do or hold.

use std::time::Duration;

/// Bytes in one JSON argument. The API server refuses requests over 3 MiB.
pub const ARGUMENT_BYTES: usize = 4 << 20;
/// Bytes in one reply to a list.
pub const REPLY_BYTES: usize = 32 << 20;
/// Bytes of Secrets that one run may see, all of which are held in order to mask them.
pub const SECRET_BYTES: usize = 32 << 20;
/// Distinct objects that one run may see.
pub const SEEN_OBJECTS: usize = 200_000;
/// Lists with distinct selectors in one run.
pub const SELECTORS: usize = 1000;
/// Bytes in one selector.
pub const SELECTOR_BYTES: usize = 4096;
/// Bytes in a status.
pub const STATUS_BYTES: usize = 512 << 10;
/// Conditions on one object.
pub const CONDITIONS: usize = 64;
/// Bytes in a condition's message.
pub const MESSAGE_BYTES: usize = 32768;
/// Undeclared child kinds of one parent.
pub const RECORDED_KINDS: usize = 128;
/// Log lines in one run.
pub const LOG_LINES: usize = 200;
/// Bytes in a log line's message, and in its fields.
pub const LOG_BYTES: usize = 4096;
/// Events in one run.
pub const EVENTS: usize = 20;
/// Bytes in an event's message.
pub const EVENT_BYTES: usize = 1024;
/// Bytes in an event's annotations.
pub const EVENT_ANNOTATION_BYTES: usize = 8192;
/// Metric samples in one run.
pub const SAMPLES: usize = 1000;
/// Bytes in a metric label's value.
pub const LABEL_BYTES: usize = 256;
/// Random bytes in one call.
pub const RANDOM_BYTES: usize = 65536;
/// Bytes in the body of an outside call.
pub const HTTP_REQUEST_BYTES: usize = 4 << 20;
/// Bytes in the body of its reply.
pub const HTTP_RESPONSE_BYTES: usize = 8 << 20;
/// Bytes in its URL and headers together.
pub const HTTP_HEAD_BYTES: usize = 32 << 10;
/// How long it may take, unless it says otherwise.
pub const HTTP_TIMEOUT: Duration = Duration::from_secs(10);
/// Outside calls in one run.
pub const HTTP_CALLS: usize = 100;
/// Times that a guarded write is tried before its conflict is reported.
pub const WRITE_ATTEMPTS: u32 = 5;
/// The shortest delay before a run that a reconciler can ask for.
pub const MIN_REQUEUE: Duration = Duration::from_millis(100);
/// The longest.
pub const MAX_REQUEUE: Duration = Duration::from_secs(365 * 24 * 3600);
/// Bytes in the shortest Secret value that is masked. Shorter ones, such as `true` or a port, would
/// mask innocent text.
pub const SHORTEST_MASKED: usize = 6;
