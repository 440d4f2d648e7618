//! Purges: the scopes that they cover, and the log that remembers them.

mod log;
mod names;
mod records;
mod scope;
mod soft;

pub use log::PurgeLog;
pub(crate) use log::{Position, Watch};
pub(crate) use names::{name_of, named_tag, note_name};
pub(crate) use scope::{MAX_PREFIX_DEPTH, MAX_TAGS, Scopes};
pub use scope::{PurgeMode, Scope};
