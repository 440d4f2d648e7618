//! The query as it goes into a key. Nothing is equated unless the user asks.

use http::Uri;
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use super::names::Names;
use super::tracking_params;
use crate::backend::{KeyBuf, Label};

#[derive(Clone, Debug, Default)]
pub(crate) struct QueryRules {
    pub(crate) ignored: Names,
    pub(crate) sort: bool,
}

impl QueryRules {
    pub(crate) fn ignore_tracking(&mut self) {
        self.ignored = self.ignored.and(tracking_params::NAMES);
    }

    pub(crate) fn ignores_any(&self, query: &str) -> bool {
        !self.ignored.is_empty() && query.split('&').any(|pair| self.ignored.has_name_of(pair.as_bytes()))
    }

    /// The pairs of `query` that a fill keeps, and those that it goes without.
    pub(crate) fn split<'a>(&self, query: &'a str) -> (Vec<&'a str>, Vec<&'a str>) {
        query.split('&').filter(|pair| !pair.is_empty()).partition(|pair| !self.ignored.has_name_of(pair.as_bytes()))
    }

    #[inline]
    pub(super) fn write(&self, query: &str, key: &mut KeyBuf) {
        if self.ignored.is_empty() && !self.sort {
            key.part(Label::Query, query.as_bytes());
        } else {
            self.write_tidied(query, key);
        }
    }

    fn write_tidied(&self, query: &str, key: &mut KeyBuf) {
        let mut pairs = self.kept(query);
        if self.sort {
            // Stable, and by the decoded name, so that the values of one name keep their order.
            pairs.sort_by(|left, right| decoded_name(left).cmp(decoded_name(right)));
        }
        let Some((first, others)) = pairs.split_first() else { return };
        key.part_with(Label::Query, |key| {
            key.write(first.as_bytes());
            for pair in others {
                key.write(b"&");
                key.write(pair.as_bytes());
            }
        });
    }

    fn kept<'a>(&self, query: &'a str) -> SmallVec<&'a str, 32> {
        query.split('&').filter(|pair| !self.ignored.has_name_of(pair.as_bytes())).collect()
    }

    /// Takes the ignored parameters off, so that one client's values cannot reach the others.
    pub(super) fn strip(&self, uri: &mut Uri) {
        let Some(query) = uri.query().filter(|_| !self.ignored.is_empty()) else { return };
        let target = match self.kept(query).as_slice() {
            [] => uri.path().to_owned(),
            kept => format!("{}?{}", uri.path(), kept.join("&")),
        };
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = target.try_into().ok().or(parts.path_and_query);
        if let Ok(stripped) = Uri::from_parts(parts) {
            *uri = stripped;
        }
    }
}

fn decoded_name(pair: &str) -> impl Iterator<Item = u8> {
    let name = pair.split_once('=').map_or(pair, |(name, _)| name);
    percent_decode_str(name).map(|byte| if byte == b'+' { b' ' } else { byte })
}
