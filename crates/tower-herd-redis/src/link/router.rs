//! Sends each call to the primary that has its slot. Without Cluster, one primary has them all.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::RwLock;
use redis::aio::MultiplexedConnection;
use redis::cluster_routing::Slot;
use redis::{ErrorKind, FromRedisValue, RedisError, RedisResult, ServerErrorKind, Value};
use tokio::sync::Notify;
use tower_herd::backend::BackendError;

use super::call::redirection;
use super::locate::{self, Layout};
use super::node::Node;
use super::{Call, Command, Dialer, Priority, Server, Status, Task, is_write_refusal, not_connected, parse};
use crate::url::Address;

/// How often a call follows a slot that is being moved.
const MAX_REDIRECTS: usize = 4;
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(3);

/// Makes the first command on a new link, from what the server has said of itself and its time. It runs
/// before any other, so that nothing is read from a server that has lost purges until that is repaired.
pub(crate) type Greeting = Box<dyn Fn(&Server, Duration) -> Command + Send + Sync>;

/// What the router and its nodes share.
pub(super) struct Context {
    pub(super) dialer: Dialer,
    pub(super) status: Arc<Status>,
    pub(super) greeting: Greeting,
    /// A script with keys in two slots. A proxy in front of shards looks like one server, but refuses it.
    pub(super) across_slots: Call,
    pub(super) is_sharded: AtomicBool,
    pub(super) relocate: Notify,
    node_ids: RwLock<Vec<(Address, String)>>,
}

impl Context {
    /// Fails unless the server is a primary that is new enough.
    pub(super) async fn identify(
        &self,
        connection: &mut MultiplexedConnection,
        address: &Address,
    ) -> RedisResult<Server> {
        let mut server = Server::ask(connection).await?;
        for (other, id) in self.node_ids.read().iter() {
            match other == address {
                true => server.node_id.clone_from(id),
                false => server.other_primaries.push(id.clone()),
            }
        }
        Ok(server)
    }

    pub(super) fn note_failure(&self, error: &RedisError) {
        if error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "NOPERM" | "WRONGPASS"))
        {
            self.status.set_turned_away(true);
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("dialer", &self.dialer).field("status", &self.status).finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub(crate) struct Router {
    pub(super) context: Arc<Context>,
    table: RwLock<Table>,
}

#[derive(Debug, Default)]
struct Table {
    ranges: Vec<(RangeInclusive<u16>, Address)>,
    nodes: Vec<Arc<Node>>,
    /// Indexes into `nodes`, unless there is only one. A `Slot` does not tell its number.
    by_slot: HashMap<Slot, u16>,
}

/// A connection of the caller's own, on which it may block.
#[derive(Debug)]
pub(crate) struct Line {
    pub(crate) connection: MultiplexedConnection,
    pub(crate) server: Server,
    slot: Slot,
    address: Address,
}

impl Router {
    /// The router, and the task that tells it where the primaries are.
    pub(crate) fn start(
        dialer: Dialer,
        status: Arc<Status>,
        greeting: Greeting,
        across_slots: Command,
    ) -> (Arc<Self>, Task) {
        let context = Arc::new(Context {
            dialer,
            status,
            greeting,
            across_slots: [across_slots].into(),
            is_sharded: AtomicBool::new(true),
            relocate: Notify::new(),
            node_ids: RwLock::default(),
        });
        let router = Arc::new(Self { context, table: RwLock::default() });
        (Arc::clone(&router), Task::spawn(locate::run(router)))
    }

    pub(crate) fn status(&self) -> &Status {
        &self.context.status
    }

    pub(crate) fn dialer(&self) -> &Dialer {
        &self.context.dialer
    }

    pub(crate) async fn started(&self) {
        self.status().started(self.dialer().timeout).await;
    }

    /// Whether the keys of one script must share a slot.
    pub(crate) fn is_sharded(&self) -> bool {
        self.context.is_sharded.load(Ordering::Relaxed)
    }

    pub(super) fn adopt(&self, layout: Layout) {
        *self.context.node_ids.write() = layout.node_ids;
        if self.table.read().ranges == layout.ranges {
            return;
        }
        // Locked first, so that a new node does not come up before it can be found.
        let mut table = self.table.write();
        let (mut nodes, mut by_slot) = (Vec::<Arc<Node>>::new(), HashMap::default());
        for (slots, address) in &layout.ranges {
            let index = nodes.iter().position(|node| node.address == *address).unwrap_or_else(|| {
                let known = table.nodes.iter().find(|node| node.address == *address).cloned();
                nodes.push(known.unwrap_or_else(|| Arc::new(Node::start(address.clone(), &self.context))));
                nodes.len() - 1
            });
            if layout.ranges.len() > 1 {
                by_slot.extend(slots.clone().map_while(Slot::new).map(|slot| (slot, index as u16)));
            }
        }
        *table = Table { ranges: layout.ranges, nodes, by_slot };
    }

    /// Any node can say that a slot has none.
    fn node(&self, slot: impl FnOnce() -> Slot) -> Option<Arc<Node>> {
        let Table { nodes, by_slot, .. } = &*self.table.read();
        let index = if nodes.len() > 1 { by_slot.get(&slot()).copied() } else { None };
        nodes.get(usize::from(index.unwrap_or(0))).cloned()
    }

    fn only_node(&self) -> Option<Arc<Node>> {
        if let [node] = &self.table.read().nodes[..] { Some(Arc::clone(node)) } else { None }
    }

    pub(crate) fn primaries(&self) -> Vec<Address> {
        self.table.read().nodes.iter().map(|node| node.address.clone()).collect()
    }

    pub(crate) fn address_of(&self, key: &[u8]) -> Option<Address> {
        self.node(|| Slot::for_key(key)).map(|node| node.address.clone())
    }

    /// What the server that has `key` said of itself when it was linked.
    pub(crate) fn server_of(&self, key: &[u8]) -> Result<Arc<Server>, BackendError> {
        self.node(|| Slot::for_key(key)).and_then(|node| node.server()).ok_or_else(not_connected)
    }

    pub(super) fn node_at(&self, address: &Address) -> Option<Arc<Node>> {
        self.table.read().nodes.iter().find(|node| node.address == *address).cloned()
    }

    /// Whether a quick call for `key` would be sent now.
    pub(crate) fn reaches(&self, key: &[u8]) -> bool {
        self.node(|| Slot::for_key(key)).is_some_and(|node| node.is_answering())
    }

    /// Returns once the breaker of the node that has `key` is open, or if there is no such node.
    pub(crate) async fn until_stalled(&self, key: &[u8]) {
        if let Some(node) = self.node(|| Slot::for_key(key)) {
            node.until_stalled().await;
        }
    }

    /// The time since 1970 on the server that has `key`.
    pub(crate) fn time_at(&self, key: &[u8]) -> Result<Duration, BackendError> {
        self.node(|| Slot::for_key(key)).and_then(|node| node.time()).ok_or_else(not_connected)
    }

    /// One reply for each command. They are not checked: see [`parse`].
    pub(crate) async fn call(&self, priority: Priority, call: &Call) -> Result<Vec<Value>, BackendError> {
        let node = self.node(|| call.slot()).ok_or_else(not_connected)?;
        let replies = node.send(call, priority, false).await.map_err(BackendError::new)?;
        match redirection(&replies) {
            None => Ok(replies),
            Some(_) => Box::pin(self.follow(priority, call, node, replies)).await,
        }
    }

    /// Like [`call`](Self::call), for quick commands of any slots. Each node gets its own in one round trip.
    pub(crate) async fn call_each(&self, commands: Vec<Command>) -> Vec<Result<Value, BackendError>> {
        let Some(node) = self.only_node() else { return Box::pin(self.call_each_node(commands)).await };
        let count = commands.len();
        match self.send_share(node, commands).await {
            Ok(replies) => replies.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error); count],
        }
    }

    async fn call_each_node(&self, commands: Vec<Command>) -> Vec<Result<Value, BackendError>> {
        let mut replies: Vec<Option<Result<Value, BackendError>>> = commands.iter().map(|_| None).collect();
        let mut shares: Vec<(Arc<Node>, Vec<usize>, Vec<Command>)> = Vec::new();
        for (index, command) in commands.into_iter().enumerate() {
            let Some(node) = self.node(|| command.slot()) else { continue };
            let share = shares.iter().position(|(other, ..)| Arc::ptr_eq(other, &node)).unwrap_or_else(|| {
                shares.push((node, Vec::with_capacity(replies.len()), Vec::with_capacity(replies.len())));
                shares.len() - 1
            });
            shares[share].1.push(index);
            shares[share].2.push(command);
        }
        let sent =
            shares.into_iter().map(async |(node, indexes, commands)| (indexes, self.send_share(node, commands).await));
        for (indexes, share) in join_all(sent).await {
            match share {
                Ok(share) => indexes.into_iter().zip(share).for_each(|(index, reply)| replies[index] = Some(Ok(reply))),
                Err(error) => indexes.into_iter().for_each(|index| replies[index] = Some(Err(error.clone()))),
            }
        }
        replies.into_iter().map(|reply| reply.unwrap_or_else(|| Err(not_connected()))).collect()
    }

    async fn send_share(&self, node: Arc<Node>, commands: Vec<Command>) -> Result<Vec<Value>, BackendError> {
        let call = Call::from(commands);
        let mut replies = node.send(&call, Priority::Quick, false).await.map_err(BackendError::new)?;
        for (index, reply) in replies.iter_mut().enumerate() {
            if redirection(std::slice::from_ref(reply)).is_some() {
                let (call, redirected) = (call.only(index), vec![reply.clone()]);
                let followed = Box::pin(self.follow(Priority::Quick, &call, Arc::clone(&node), redirected)).await;
                // If that fails, the redirection stays as this one command's error.
                if let Some(answer) = followed.ok().and_then(|mut replies| replies.pop()) {
                    *reply = answer;
                }
            }
        }
        Ok(replies)
    }

    /// The reply to the last command, if none failed.
    pub(crate) async fn query<T: FromRedisValue>(
        &self,
        priority: Priority,
        call: impl Into<Call>,
    ) -> Result<T, BackendError> {
        let mut replies = self.call(priority, &call.into()).await?;
        let last = replies.pop();
        let checked = replies.into_iter().try_for_each(|reply| parse::<Value>(Some(reply)).map(drop));
        checked.and_then(|()| parse(last)).map_err(|error| self.note_refusal(error))
    }

    /// Puts a refusal of writes in the log and the health, and not in every caller's error.
    pub(crate) fn note_refusal(&self, error: BackendError) -> BackendError {
        if is_write_refusal(&error) { self.status().report_refusal(error) } else { error }
    }

    async fn follow(
        &self,
        priority: Priority,
        call: &Call,
        mut node: Arc<Node>,
        mut replies: Vec<Value>,
    ) -> Result<Vec<Value>, BackendError> {
        for _ in 0..MAX_REDIRECTS {
            let Some(error) = redirection(&replies) else { break };
            let named = error.redirect_node().and_then(|(endpoint, _slot)| locate::redirected(endpoint, &node.address));
            if error.code() == Some("MOVED") {
                self.context.relocate.notify_one();
            }
            let asking = error.code() == Some("ASK");
            let next = match named.and_then(|address| self.node_at(&address)) {
                Some(next) => Some(next),
                None => {
                    tokio::time::sleep(TRY_AGAIN_AFTER).await;
                    self.node(|| call.slot())
                }
            };
            let next = next.ok_or_else(not_connected)?;
            replies =
                next.send(call, priority, asking && !Arc::ptr_eq(&next, &node)).await.map_err(BackendError::new)?;
            node = next;
        }
        Ok(replies)
    }

    /// A line to the node that has `key`, or `None` while that node is down.
    pub(crate) async fn line(&self, key: &[u8]) -> Result<Option<Line>, BackendError> {
        let slot = Slot::for_key(key);
        let Some(node) = self.node(|| slot).filter(|node| node.is_linked()) else { return Ok(None) };
        // What broke the last line may have broken the link too, which would otherwise fail a request first.
        if node.send(&[Command::new("PTTL", key)].into(), Priority::Background, false).await.is_err() {
            return Ok(None);
        }
        let dial = async {
            let mut connection = self.dialer().dial(&node.address).await?;
            let server = self.context.identify(&mut connection, &node.address).await?;
            Ok(Some(Line { connection, server, slot, address: node.address.clone() }))
        };
        dial.await.inspect_err(|error| self.context.note_failure(error)).map_err(BackendError::new)
    }

    /// Whether `line` still leads to the primary of its key.
    pub(crate) fn is_current(&self, line: &Line) -> bool {
        self.node(|| line.slot).is_some_and(|node| node.address == line.address && node.is_linked())
    }

    /// Like [`query`](Self::query), on a line.
    pub(crate) async fn query_on<T: FromRedisValue>(
        &self,
        line: &mut Line,
        command: Command,
    ) -> Result<T, BackendError> {
        let reply = Call::from([command]).send(&mut line.connection, false).await.map_err(BackendError::new)?.pop();
        if let Some(Value::ServerError(error)) = &reply {
            self.context.note_failure(&error.clone().into());
            if redirection(reply.as_slice()).is_some() {
                self.context.relocate.notify_one();
            }
            if let Some(node) = self.node_at(&line.address).filter(|_| error.kind() == Some(ServerErrorKind::ReadOnly))
            {
                node.replace_link(error.clone().into());
            }
        }
        parse(reply)
    }
}
