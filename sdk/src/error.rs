//! The error that ends a run.

use std::fmt;

use crate::{Action, HostError, Kind, ObjectRef};

/// What a reconciler returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Ends a run early. `?` makes one from any error, and the run is retried with back-off. A
/// [`HostError`] for a kind that is not installed or not cached yet waits for it instead, and one
/// for content that the server refuses stalls.
#[derive(Clone, Debug)]
pub struct Error {
    action: Action,
    object: Option<Box<ObjectRef>>,
}

impl Error {
    /// An error that is retried with back-off.
    pub fn failed(message: impl Into<String>) -> Self {
        Self::of(Action::failed(message))
    }

    /// An error that no retry can mend.
    pub fn stalled(message: impl Into<String>) -> Self {
        Self::of(Action::stalled(message))
    }

    /// Not an error, but a way to end the run from deep inside. It runs again when something that
    /// it read changes.
    pub fn waiting(message: impl Into<String>) -> Self {
        Self::of(Action::waiting(message))
    }

    /// Waits for an object that this run read and did not find. The reason is `ResourceNotFound`.
    pub fn not_found(object: ObjectRef) -> Self {
        Self::waiting(format!("{object} does not exist")).about("ResourceNotFound", object)
    }

    /// Waits for an object that this run read. The reason is `DependencyNotReady`.
    pub fn not_ready(object: ObjectRef) -> Self {
        Self::waiting(format!("{object} is not ready")).about("DependencyNotReady", object)
    }

    /// Stalls on a reference to a kind that the controller cannot handle. The reason is `UnsupportedKind`.
    pub fn unsupported_kind(object: ObjectRef, supported: &[Kind]) -> Self {
        let names: Vec<&str> = supported.iter().map(Kind::name).collect();
        Self::stalled(format!("{object} is of no supported kind; use one of {}", names.join(", ")))
            .about("UnsupportedKind", object)
    }

    /// Another object could not be reconciled. The reason is `ReconciliationFailed`.
    pub fn reconciliation_failed(object: ObjectRef, cause: impl fmt::Display) -> Self {
        Self::failed(format!("cannot reconcile {object}: {cause}")).about("ReconciliationFailed", object)
    }

    /// Another object could not be cleaned up. The reason is `GarbageCollectionFailed`.
    pub fn garbage_collection_failed(object: ObjectRef, cause: impl fmt::Display) -> Self {
        Self::failed(format!("cannot clean up {object}: {cause}")).about("GarbageCollectionFailed", object)
    }

    /// Sets the reason that the object's `Ready` condition gives.
    #[must_use]
    pub fn with_reason(self, reason: impl Into<String>) -> Self {
        Self { action: self.action.reason(reason), ..self }
    }

    /// How the run ends: its verdict, reason and message.
    pub fn action(&self) -> &Action {
        &self.action
    }

    /// The object that the error is about, if it names one.
    pub fn object(&self) -> Option<&ObjectRef> {
        self.object.as_deref()
    }

    pub(crate) fn about(self, reason: &str, object: ObjectRef) -> Self {
        Self { object: Some(Box::new(object)), ..self.with_reason(reason) }
    }

    fn of(action: Action) -> Self {
        Self { action, object: None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.action.message)
    }
}

impl<E: Into<Box<dyn std::error::Error>>> From<E> for Error {
    fn from(error: E) -> Self {
        match error.into().downcast::<HostError>() {
            Ok(error) => Self::of((*error).into()),
            Err(error) => {
                let chain: Vec<String> =
                    std::iter::successors(Some(&*error), |error| error.source()).map(ToString::to_string).collect();
                Self::failed(chain.join(": "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Verdict;

    #[test]
    fn any_error_converts_and_host_errors_keep_their_class() {
        assert_eq!(Error::from("x".parse::<u8>().unwrap_err()).action().verdict, Verdict::Failed);
        assert_eq!(Error::from("plain text").to_string(), "plain text");
        for (reason, verdict) in
            [("UnknownKind", Verdict::Waiting), ("Invalid", Verdict::Stalled), ("Forbidden", Verdict::Failed)]
        {
            let action = Error::from(HostError::new(400, reason, "why")).action().clone();
            assert_eq!((action.verdict, action.reason.as_str()), (verdict, reason));
        }
    }

    #[test]
    fn typed_errors_can_be_told_apart_and_name_their_object() {
        let pod = Kind::new("v1", "Pod").named("a").within("ns");
        let errors = [
            Error::not_found(pod.clone()),
            Error::not_ready(pod.clone()),
            Error::unsupported_kind(pod.clone(), &[Kind::new("v1", "Secret")]),
            Error::reconciliation_failed(pod.clone(), "cause"),
            Error::garbage_collection_failed(pod.clone(), "cause"),
        ];
        assert!(errors.iter().all(|error| error.object() == Some(&pod) && error.to_string().contains("Pod ns/a")));
        assert_eq!(
            errors.iter().map(|error| &error.action().reason).collect::<std::collections::BTreeSet<_>>().len(),
            5
        );
    }
}
