//! Checks on settings, and the error that names a bad one.

use std::fmt::Debug;
use std::time::Duration;

use http::HeaderName;

const LONGEST_DURATION: Duration = Duration::from_hours(100 * 365 * 24);

/// A setting that cannot work.
///
/// A setter panics with this error's message, which suits values written in the source. For values
/// read at run time, each such setter has a `try_` twin that returns the error.
///
/// ```
/// let error = tower_herd::CacheLayer::public().try_jitter(1.5).unwrap_err();
/// assert_eq!(error.to_string(), "invalid jitter 1.5: it must be between 0 and 1");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid {setting} {value}: {rule}")]
pub struct ConfigError {
    setting: &'static str,
    value: String,
    rule: &'static str,
}

impl ConfigError {
    pub(crate) fn new(setting: &'static str, value: impl Debug, rule: &'static str) -> Self {
        Self { setting, value: format!("{value:?}"), rule }
    }
}

#[track_caller]
pub(crate) fn or_panic<T>(checked: Result<T, ConfigError>) -> T {
    match checked {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

pub(crate) fn duration(setting: &'static str, value: Duration) -> Result<Duration, ConfigError> {
    if value > LONGEST_DURATION {
        return Err(ConfigError::new(setting, value, "it must be at most 100 years"));
    }
    Ok(value)
}

pub(crate) fn positive_duration(setting: &'static str, value: Duration) -> Result<Duration, ConfigError> {
    if value.is_zero() {
        return Err(ConfigError::new(setting, value, "it must be longer than zero"));
    }
    duration(setting, value)
}

pub(crate) fn positive(setting: &'static str, value: usize) -> Result<usize, ConfigError> {
    if value == 0 {
        return Err(ConfigError::new(setting, value, "it must be at least 1"));
    }
    Ok(value)
}

pub(crate) fn fraction(setting: &'static str, value: f64) -> Result<f64, ConfigError> {
    if !(0.0..=1.0).contains(&value) {
        return Err(ConfigError::new(setting, value, "it must be between 0 and 1"));
    }
    Ok(value)
}

pub(crate) fn header_name(setting: &'static str, name: &str) -> Result<HeaderName, ConfigError> {
    HeaderName::try_from(name.trim()).map_err(|_| ConfigError::new(setting, name, "it is not an HTTP header name"))
}

/// Defines a setter that panics on a bad value, beside the `try_` twin that holds the logic.
macro_rules! checked_setter {
    ($(#[$doc:meta])* $name:ident / $try_name:ident ($layer:ident, $value:ident: $type:ty) $body:block) => {
        $(#[$doc])*
        ///
        /// # Panics
        ///
        #[doc = concat!("If [`", stringify!($try_name), "`](Self::", stringify!($try_name), ") would fail.")]
        #[must_use = "a setter returns the changed value"]
        #[track_caller]
        pub fn $name(self, $value: $type) -> Self {
            $crate::config::or_panic(self.$try_name($value))
        }

        #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), "), for a value read at run time.")]
        ///
        /// # Errors
        ///
        /// If the value cannot work. The error names it.
        pub fn $try_name(self, $value: $type) -> Result<Self, $crate::ConfigError> {
            let mut $layer = self;
            $body
            Ok($layer)
        }
    };
}

pub(crate) use checked_setter;
