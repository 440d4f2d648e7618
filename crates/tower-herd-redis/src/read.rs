//! Reading entries with plain commands, and judging them in this process.
//!
//! A hit is one `GETRANGE` on the entry's node. Each batch of them also reads the head, and a process
//! that has heard the feed up to there knows every purge that came before the read.

use std::sync::Arc;
use std::time::Duration;

use redis::Value;
use tokio::time::Instant;
use tower_herd::backend::shared::{Heard, Position, Verdict};
use tower_herd::backend::{BackendError, CacheKey, Entry};

use crate::batch::Batcher;
use crate::link::{Command, Priority, Router, parse};
use crate::names::Names;
use crate::trailer::Trailer;
use crate::{head, records};

/// A value up to this size travels with the small commands, and through Lua when it is stored.
pub(crate) const SMALL_VALUE: usize = 128 << 10;
const LARGEST_BATCH: usize = 128;

#[derive(Debug)]
pub(crate) struct Reader {
    router: Arc<Router>,
    names: Arc<Names>,
    batcher: Batcher<Job, Replies>,
}

/// A command on an entry's lease, if there is one, and then the read of that entry.
type Job = (Option<Command>, Command);
type Replies = (Option<Value>, Value, Option<Position>);

/// What was under a key, yet to be judged.
#[derive(Debug)]
pub(crate) struct Look {
    /// All of a small value, and the end of a large one.
    tail: Vec<u8>,
    trailer: Option<Trailer>,
    pub(crate) head: Option<Position>,
    /// The time of the entry's server, and that of this process, before the read was sent.
    asked: (Duration, Instant),
}

impl Look {
    pub(crate) fn id(&self) -> Option<u64> {
        self.trailer.as_ref().map(|trailer| trailer.id)
    }
}

/// Which entries are worth fetching and decoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wanted {
    Any,
    Fresh,
}

impl Reader {
    pub(crate) fn start(router: &Arc<Router>, names: &Arc<Names>) -> Self {
        let (router, names) = (Arc::clone(router), Arc::clone(names));
        let shared = (Arc::clone(&router), Arc::clone(&names));
        let batcher = Batcher::start(LARGEST_BATCH, router.dialer().patience(), move |jobs| {
            send(Arc::clone(&shared.0), Command::new("GET", &shared.1.head), jobs)
        });
        Self { router, names, batcher }
    }

    /// Looks at the entry `name`, after the command `first`, whose reply it also gives.
    pub(crate) async fn look(
        &self,
        name: &[u8],
        first: Option<Command>,
    ) -> Result<(Option<Value>, Look), BackendError> {
        let asked = (self.router.time_at(name)?, Instant::now());
        let read = Command::new("GETRANGE", name).arg(-(SMALL_VALUE as i64)).arg("-1");
        let (first, tail, head) = self.batcher.run((first, read)).await?;
        let tail = string(tail)?;
        Ok((first, Look { trailer: Trailer::parse(&tail), tail, head, asked }))
    }

    /// The entry that was looked at, as purges have left it, and the position that it was written with.
    pub(crate) async fn entry(
        &self,
        (key, name): (&CacheKey, &[u8]),
        Look { tail, trailer, head, asked: (server_time, asked) }: Look,
        heard: Heard<'_>,
        wanted: Wanted,
    ) -> Result<Option<(Entry, u64)>, BackendError> {
        let Some((trailer, head)) = trailer.zip(head).filter(|(trailer, head)| trailer.epoch == head.epoch) else {
            return Ok(None);
        };
        if trailer.value_length.min(SMALL_VALUE) != tail.len() || trailer.length > Entry::MAX_ENCODED_BYTES {
            return Ok(None);
        }
        let keep_for = match trailer.ends {
            Some(ends) => ends.saturating_sub(server_time),
            None => Box::pin(self.time_to_live(name, trailer.id)).await?,
        };
        if keep_for.is_zero() || (wanted == Wanted::Fresh && keep_for <= trailer.stale_for) {
            return Ok(None);
        }
        let softened = match heard.judge(trailer.id, &trailer.scopes, trailer.position, head) {
            Verdict::Unpurged => None,
            Verdict::Purged => return Ok(None),
            Verdict::Unknown => {
                let Some(valid) = Box::pin(records::judge(&self.router, &self.names, &trailer)).await? else {
                    return Ok(None);
                };
                match valid.softened {
                    None => heard.note_unpurged(trailer.id, valid.head),
                    Some(_) if wanted == Wanted::Fresh => return Ok(None),
                    Some(_) => {}
                }
                valid.softened.map(|ago| (ago, Instant::now()))
            }
        };

        let mut value = tail;
        if trailer.value_length > SMALL_VALUE {
            let read = Command::new("GETRANGE", name).arg("0").arg(trailer.length.saturating_sub(1));
            value = Box::pin(self.router.query(Priority::Bulk(trailer.length), [read])).await?;
        }
        value.truncate(trailer.length);
        // Time that the replies waited to be read counts as lived.
        let entry = Entry::decode(key, value, keep_for.saturating_sub(asked.elapsed()));
        // Another entry may have been stored since this one was judged.
        let mut entry = entry.filter(|entry| entry.id() == trailer.id && entry.scopes() == trailer.scopes);
        if let Some((entry, (ago, at))) = entry.as_mut().zip(softened) {
            entry.expire(ago + at.elapsed());
        }
        Ok(entry.map(|entry| (entry, trailer.position)))
    }

    /// Zero if the key no longer holds the entry `id`, or never expires.
    async fn time_to_live(&self, name: &[u8], id: u64) -> Result<Duration, BackendError> {
        let call = [Command::new("PTTL", name), Command::new("GETRANGE", name).arg("8").arg("15")].into();
        let mut replies = self.router.call(Priority::Quick, &call).await?;
        let (stored_id, ttl_ms) = (parse::<Vec<u8>>(replies.pop())?, parse::<i64>(replies.pop())?);
        Ok(Duration::from_millis(if stored_id == id.to_le_bytes() { ttl_ms.max(0) as u64 } else { 0 }))
    }
}

async fn send(router: Arc<Router>, read_head: Command, jobs: Vec<Job>) -> Vec<Result<Replies, BackendError>> {
    let has_first: Vec<bool> = jobs.iter().map(|(first, _)| first.is_some()).collect();
    let mut commands = Vec::with_capacity(2 * jobs.len() + 1);
    for (first, read) in jobs {
        commands.extend(first.into_iter().chain([read]));
    }
    commands.push(read_head);
    let mut replies = router.call_each(commands).await;
    let head = replies.pop().unwrap_or(Ok(Value::Nil)).and_then(string).map(|head| head::parse(&head));
    let mut replies = replies.into_iter();
    let mut next = || replies.next().unwrap_or(Ok(Value::Nil));
    let of_job = |has_first: bool| {
        let (first, tail) = (has_first.then(&mut next), next());
        Ok((first.transpose()?, tail?, head.clone()?))
    };
    has_first.into_iter().map(of_job).collect()
}

/// Empty for a key that is missing, or holds something else than a string.
fn string(reply: Value) -> Result<Vec<u8>, BackendError> {
    match reply {
        Value::BulkString(bytes) => Ok(bytes),
        Value::ServerError(error) if error.code() == "WRONGTYPE" => Ok(Vec::new()),
        reply => parse::<Value>(Some(reply)).map(|_| Vec::new()),
    }
}
