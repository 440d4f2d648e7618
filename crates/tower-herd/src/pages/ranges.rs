//! Whether a fill asks the handler for its client's range, or for the whole on everyone's behalf.
//!
//! A request can be sent only once, and a file's size is not known before it is. So the first range of
//! a cold file goes to the handler, and the answer shows whether the whole is worth asking for next.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering;
use std::time::Duration;

use foldhash::fast::RandomState;
use http::{HeaderMap, StatusCode, header, response};
use parking_lot::Mutex;

use super::{Page, PageRequest};
use crate::backend::CacheKey;
use crate::clock::Moment;
use crate::engine::{Completion, Metadata};
use crate::expiring::Expiring;
use crate::http::{conditional, range};
use crate::observe::Reason;

const REMEMBERED_FOR: Duration = Duration::from_mins(1);

/// The keys of which a part has shown that the whole can be shared. Clients choose how long a key is,
/// so only its hash is kept.
#[derive(Default)]
pub(super) struct WorthFilling {
    hasher: RandomState,
    keys: Mutex<Expiring<u64, ()>>,
}

impl WorthFilling {
    fn contains(&self, key: &CacheKey) -> bool {
        self.keys.lock().get(&self.hasher.hash_one(key)).is_some()
    }

    fn insert(&self, key: &CacheKey) {
        self.keys.lock().insert(self.hasher.hash_one(key), (), Moment::now() + REMEMBERED_FOR);
    }
}

/// Gives the `headers` of a fill those conditions of its client that the handler is to answer.
/// It is called again after each wait, in which more may have been learnt.
pub(super) fn choose_conditions(request: &PageRequest, hit_for_miss: Option<Reason>, headers: &mut HeaderMap) {
    let page = &request.kind;
    if hit_for_miss == Some(Reason::TooLarge) {
        conditional::restore_conditions(headers, &page.headers);
        page.revalidates.store(false, Ordering::Relaxed);
        page.sends_range.store(headers.contains_key(header::RANGE), Ordering::Relaxed);
    } else if page.sends_range.load(Ordering::Relaxed) {
        let sends_range = hit_for_miss.is_some() || !request.config.rules.worth_filling.contains(&request.key);
        page.sends_range.store(sends_range, Ordering::Relaxed);
        conditional::remove_conditions(headers);
        if sends_range {
            conditional::restore_range(headers, &page.headers);
        }
    }
}

/// Whether `head` answers a range that the fill has sent.
pub(super) fn is_part(head: &response::Parts, page: &Page) -> bool {
    matches!(head.status, StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE)
        && page.sends_range.load(Ordering::Relaxed)
}

/// Why a part stays with its own request. If the whole can be shared, the waiters are sent to fill that.
///
/// `judge` gives the verdict on a response with a body of the given length.
pub(super) fn judge_part(
    head: &response::Parts,
    fill: &mut Completion<Page>,
    judge: impl FnOnce(&response::Parts, u64, &Completion<Page>) -> Result<Metadata<Page>, Reason>,
) -> Reason {
    let length = range::whole_length(&head.headers).unwrap_or(0);
    let verdict = match head.status {
        StatusCode::PARTIAL_CONTENT => {
            let mut whole = head.clone();
            whole.status = StatusCode::OK;
            judge(&whole, length, fill).and_then(|metadata| metadata.check_reusable())
        }
        // A refusal has the length of the whole, and none of its other headers.
        _ if length > fill.max_size() as u64 => Err(Reason::TooLarge),
        _ => Ok(()),
    };
    verdict.err().unwrap_or_else(|| {
        fill.request().config.rules.worth_filling.insert(&fill.request().key);
        fill.hand_on();
        Reason::Status
    })
}
