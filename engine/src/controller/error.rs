//! Why a call to the engine failed.

/// Why a call to the [`Engine`](super::Engine) failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option, a controller's declaration or a module is not acceptable.
    #[error("{0}")]
    Invalid(String),
    /// No controller of this name is running.
    #[error("no controller named {0:?} is running")]
    NotRunning(String),
    /// A request to the cluster failed.
    #[error(transparent)]
    Cluster(#[from] trimtab_core::HostError),
    /// The lease could not be renewed. The process should end.
    #[error("lost the lease; another replica may lead now")]
    LostLeadership,
    /// A controller or a task ended with an error.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub(crate) fn invalid(cause: impl std::fmt::Display) -> Self {
        Self::Invalid(cause.to_string())
    }
}
