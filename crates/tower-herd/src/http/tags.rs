//! The tags on a response.

use http::response::Parts;

use crate::purge::{MAX_TAGS, Scope, Scopes, named_tag};

/// A response extension with the tags by which [`Purge::tag`](crate::Purge::tag) finds the response.
///
/// A tag is any text, and clients never see it. The headers `Cache-Tag` (separated by commas) and
/// `Surrogate-Key` (separated by spaces) do the same. A response with more than 1,024 tags is not
/// cached.
///
/// ```
/// use axum::{Extension, response::IntoResponse};
/// use tower_herd::Tags;
///
/// async fn product() -> impl IntoResponse {
///     (Extension(Tags::new(["product:42", "brand:acme"])), "Anvil")
/// }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Tags(Vec<Scope>);

impl Tags {
    /// These tags.
    pub fn new(tags: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self(tags.into_iter().map(|tag| named_tag(tag.as_ref().as_bytes().trim_ascii())).collect())
    }
}

/// The scopes of a response's tags, or `None` if it has too many.
pub(crate) fn tag_scopes(head: &Parts) -> Option<Scopes> {
    let typed = head.extensions.get::<Tags>().into_iter().flat_map(|tags| tags.0.iter().copied());
    let lines = head.headers.iter().filter_map(|(name, line)| match name.as_str() {
        "cache-tag" => Some((line, &b","[..])),
        "surrogate-key" => Some((line, &b" \t"[..])),
        _ => None,
    });
    let names = lines.flat_map(|(line, separators)| line.as_bytes().split(|byte| separators.contains(byte)));
    let written = names.map(<[u8]>::trim_ascii).filter(|tag| !tag.is_empty()).map(named_tag);
    let scopes: Scopes = typed.chain(written).take(MAX_TAGS + 1).collect();
    (scopes.len() <= MAX_TAGS).then_some(scopes)
}
