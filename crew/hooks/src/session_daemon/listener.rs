//! The daemon's port on loopback. It is TCP because a sandbox may forbid Unix sockets.
//!
//! Any user of the machine can connect, so a connection counts only once it has sent the secret from the daemon's
//! file. Until then it waits in a task of its own and delays nobody.

use std::{collections::VecDeque, io, net::Ipv4Addr, time::Duration};

use anyhow::{Result, ensure};
use crewbus_protocol::sha256;
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
    task::{AbortHandle, JoinSet, yield_now},
    time::{sleep, timeout},
};
use uuid::Uuid;

use crate::discovery::DaemonAddress;

/// Our own clients send the secret as soon as they have connected.
const SECRET_TIMEOUT: Duration = Duration::from_secs(2);
/// How many connections may be waiting to send the secret. One more closes the oldest.
const MAX_PENDING_HANDSHAKES: usize = 64;
/// The pause after an error such as having too many open files.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

pub struct Listener {
    socket: TcpListener,
    pub address: DaemonAddress,
    /// One task for each connection, which reads its secret.
    handshakes: JoinSet<Result<TcpStream>>,
    /// The same tasks, oldest first.
    pending_handshakes: VecDeque<AbortHandle>,
}

async fn authenticate(mut stream: TcpStream, secret: String) -> Result<TcpStream> {
    let mut received = vec![0; secret.len()];
    timeout(SECRET_TIMEOUT, stream.read_exact(&mut received)).await??;
    // The hashes are compared, so that the time this takes says nothing about the secret.
    ensure!(sha256(&received) == sha256(secret.as_bytes()), "the secret is wrong");
    stream.set_nodelay(true)?;
    Ok(stream)
}

impl Listener {
    pub async fn bind() -> io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let secret = Uuid::new_v4().simple().to_string();
        let address = DaemonAddress { port: socket.local_addr()?.port(), secret };
        Ok(Self { socket, address, handshakes: JoinSet::new(), pending_handshakes: VecDeque::new() })
    }

    /// Waits for the next connection that has sent the secret. It is safe to cancel this: no connection is lost.
    pub async fn accept(&mut self) -> TcpStream {
        loop {
            tokio::select! {
                biased;
                Some(finished) = self.handshakes.join_next() => {
                    // A connection that sent a wrong secret, or none in time, is simply closed.
                    if let Ok(Ok(stream)) = finished {
                        return stream;
                    }
                }
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, _)) => {
                        self.start_handshake(stream);
                        // A burst of connections must not close one before its task has had a turn.
                        yield_now().await;
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(ACCEPT_RETRY_DELAY).await;
                    }
                },
            }
        }
    }

    fn start_handshake(&mut self, stream: TcpStream) {
        self.pending_handshakes.retain(|task| !task.is_finished());
        if self.pending_handshakes.len() >= MAX_PENDING_HANDSHAKES
            && let Some(oldest) = self.pending_handshakes.pop_front()
        {
            oldest.abort();
        }
        let task = self.handshakes.spawn(authenticate(stream, self.address.secret.clone()));
        self.pending_handshakes.push_back(task);
    }
}
