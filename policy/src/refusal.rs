/// Why a request is turned down, in words for the sender: the cause, then the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// Builds a [`Refusal`] from a format string.
#[macro_export]
macro_rules! refusal {
    ($($words:tt)*) => { $crate::Refusal(format!($($words)*)) };
}

/// Returns early with a [`Refusal`].
#[macro_export]
macro_rules! refuse {
    ($($words:tt)*) => { return Err($crate::refusal!($($words)*).into()) };
}
