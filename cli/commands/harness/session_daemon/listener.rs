//! The attendant's port on loopback. A sandbox may forbid Unix sockets, so it is TCP.
//!
//! Any user of the machine can connect, so a connection counts only once it has sent the secret from the badge. Until
//! then it waits in a task of its own and delays nobody.

use std::{collections::VecDeque, io, net::Ipv4Addr, time::Duration};

use anyhow::{Result, ensure};
use crewbus_protocol::sha256;
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
    task::{AbortHandle, JoinSet, yield_now},
    time::{sleep, timeout},
};

use crate::commands::harness::seat::Address;

/// Our own clients send the secret as soon as they have connected.
const SECRET_TIMEOUT: Duration = Duration::from_secs(2);
/// Connections that have yet to send the secret. One more closes the oldest.
const MAX_UNAUTHENTICATED: usize = 64;
/// After an error such as too many open files.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub struct Listener {
    socket: TcpListener,
    pub address: Address,
    handshakes: JoinSet<Result<TcpStream>>,
    /// The same tasks, oldest first.
    unauthenticated: VecDeque<AbortHandle>,
}

async fn authenticate(mut stream: TcpStream, secret: String) -> Result<TcpStream> {
    let mut given = vec![0; secret.len()];
    timeout(SECRET_TIMEOUT, stream.read_exact(&mut given)).await??;
    // Comparing hashes takes a time that says nothing about the secret.
    ensure!(sha256(&given) == sha256(secret.as_bytes()), "the secret is wrong");
    stream.set_nodelay(true)?;
    Ok(stream)
}

impl Listener {
    pub async fn bind() -> io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = Address { port: socket.local_addr()?.port(), secret: uuid::Uuid::new_v4().simple().to_string() };
        Ok(Self { socket, address, handshakes: JoinSet::new(), unauthenticated: VecDeque::new() })
    }

    /// The next connection that has sent the secret. Cancelling this loses none.
    pub async fn accept(&mut self) -> TcpStream {
        loop {
            tokio::select! {
                biased;
                Some(finished) = self.handshakes.join_next() => {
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
                        sleep(ACCEPT_RETRY).await;
                    }
                },
            }
        }
    }

    fn start_handshake(&mut self, stream: TcpStream) {
        self.unauthenticated.retain(|task| !task.is_finished());
        if self.unauthenticated.len() >= MAX_UNAUTHENTICATED
            && let Some(oldest) = self.unauthenticated.pop_front()
        {
            oldest.abort();
        }
        let task = self.handshakes.spawn(authenticate(stream, self.address.secret.clone()));
        self.unauthenticated.push_back(task);
    }
}
