//! An address in front of Redis, which a test can point elsewhere, make slow, or have change what is said.

use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, RwLock, RwLockWriteGuard};

pub struct Relay {
    pub url: String,
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    port: AtomicU16,
    large_reads: AtomicUsize,
    gate: RwLock<()>,
    connections: AtomicUsize,
    hung_up: Notify,
    rewriting: Mutex<Option<[String; 2]>>,
}

impl Relay {
    pub async fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let relay = Self { url: format!("redis://{address}/"), port: address.port(), state: Arc::default() };
        relay.point_at(port);
        let state = Arc::clone(&relay.state);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(Arc::clone(&state).carry(client));
            }
        });
        relay
    }

    /// Only new connections go there, as with a managed service's address.
    pub fn point_at(&self, port: u16) {
        self.state.port.store(port, SeqCst);
    }

    /// Closes every connection.
    pub fn hang_up(&self) {
        self.state.hung_up.notify_waiters();
    }

    /// Closes every connection, and each new one until it is pointed at a server again.
    pub fn cut(&self) {
        // Nothing can listen there.
        self.point_at(0);
        self.hang_up();
    }

    /// Holds back the replies on each connection that has asked for a large body, while the guard lives.
    pub async fn stall_large_reads(&self) -> RwLockWriteGuard<'_, ()> {
        self.state.gate.write().await
    }

    /// Replaces some text, in both directions, with another of the same length.
    pub fn rewrite(&self, from: &str, to: &str) {
        *self.state.rewriting.lock().unwrap() = Some([from, to].map(str::to_owned));
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }

    pub fn large_reads(&self) -> usize {
        self.state.large_reads.load(SeqCst)
    }
}

impl State {
    fn rewritten<'a>(&self, bytes: &'a mut [u8]) -> &'a [u8] {
        if let Some([from, to]) = &*self.rewriting.lock().unwrap()
            && let Some(at) = bytes.windows(from.len()).position(|text| text == from.as_bytes())
        {
            bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
        }
        bytes
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream) -> std::io::Result<()> {
        self.connections.fetch_add(1, SeqCst);
        let hung_up = self.hung_up.notified();
        let mut server = TcpStream::connect(("127.0.0.1", self.port.load(SeqCst))).await?;
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
        let is_bulk = AtomicBool::new(false);
        let requests = async {
            let mut bytes = Vec::with_capacity(1 << 16);
            while from_client.read_buf(&mut bytes).await? > 0 {
                // Any other read counts from the value's end.
                if bytes.starts_with(b"*4\r\n$8\r\nGETRANGE") && bytes.windows(7).any(|text| text == b"$1\r\n0\r\n") {
                    is_bulk.store(true, SeqCst);
                    self.large_reads.fetch_add(1, SeqCst);
                }
                to_server.write_all(self.rewritten(&mut bytes)).await?;
                bytes.clear();
            }
            Ok(())
        };
        let replies = async {
            let mut bytes = Vec::with_capacity(1 << 16);
            while from_server.read_buf(&mut bytes).await? > 0 {
                if is_bulk.load(SeqCst) {
                    drop(self.gate.read().await);
                }
                to_client.write_all(self.rewritten(&mut bytes)).await?;
                bytes.clear();
            }
            Ok(())
        };
        tokio::select! {
            ended = requests => ended,
            ended = replies => ended,
            () = hung_up => Ok(()),
        }
    }
}
