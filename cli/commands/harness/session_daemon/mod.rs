//! `crewbus attend`: the process that stands beside one session of a harness.

mod edits;
mod events;
mod link;
mod listener;
mod trees;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use crewbus_exec::Interrupts;
use crewbus_local::files::{acquire_lock, write_private};
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    task::JoinSet,
    time::{MissedTickBehavior, interval, timeout},
};

pub use self::link::TTL;
use self::{events::Conversation, link::Link, listener::Listener};
use crate::commands::harness::{
    hook::{HookEvent, HookEventKind},
    process::Process,
    seat::{self, Badge, Visitor},
};

/// How often it looks whether the harness is still there.
const GLANCE: Duration = Duration::from_millis(250);
/// How long it stays for a session that has been announced, or that follows one which was cleared.
const GRACE: Duration = Duration::from_secs(10);
/// A visitor sends all that it has at once.
const VISITOR_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    key: String,
    /// The harness's
    pid: u32,
    /// How its name begins
    stem: String,
}

/// The badge, as its owner has it.
pub struct Seat(Mutex<Badge>);

impl Seat {
    fn badge(&self) -> Badge {
        self.0.lock().expect("no holder panics").clone()
    }

    fn update(&self, change: impl FnOnce(&mut Badge)) {
        let mut badge = self.0.lock().expect("no holder panics");
        let before = badge.clone();
        change(&mut badge);
        if *badge != before {
            // With a full disk the hooks still work, and only the session's shell goes unrecognised.
            _ = Badge::file(&badge.key, "json").and_then(|file| write_private(&file, &serde_json::to_string(&*badge)?));
        }
    }
}

type Stream = BufReader<TcpStream>;

async fn send(stream: &mut Stream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await?)
}

async fn receive<T: serde::de::DeserializeOwned>(stream: &mut Stream) -> Result<T> {
    let mut text = String::new();
    timeout(VISITOR_PATIENCE, stream.read_line(&mut text)).await??;
    Ok(serde_json::from_str(&text)?)
}

struct Attendant {
    seat: Arc<Seat>,
    conversation: Conversation,
    /// Each ends when its server does.
    mcp_servers: JoinSet<()>,
    /// With neither a session nor an MCP server, it leaves then.
    leaves_at: Instant,
}

impl Attendant {
    async fn receive(&mut self, mut stream: Stream) -> Result<()> {
        match receive(&mut stream).await? {
            Visitor::Hook(event) => self.answer(event, stream).await,
            Visitor::Mcp => {
                send(&mut stream, &()).await?;
                self.mcp_servers.spawn(async move { _ = stream.fill_buf().await });
                self.seat.update(|badge| badge.mcp_servers += 1);
                self.leaves_at = Instant::now();
                Ok(())
            }
        }
    }

    async fn answer(&mut self, event: HookEvent, mut stream: Stream) -> Result<()> {
        let session = match event.kind {
            HookEventKind::SessionEnd { has_next_session: is_followed } => {
                self.leaves_at = Instant::now() + if is_followed { GRACE } else { Duration::ZERO };
                None
            }
            _ => Some(event.session.clone()),
        };
        self.seat.update(|badge| badge.session = session);
        send(&mut stream, &()).await?;
        let (answer, letters) = self.conversation.answer(&event).await;
        send(&mut stream, &answer).await?;
        if let Some(letters) = letters {
            receive::<()>(&mut stream).await?;
            self.conversation.acknowledge(&letters).await;
        }
        drop(stream);
        self.conversation.follow_up(&event).await;
        Ok(())
    }

    fn is_needed(&self) -> bool {
        let badge = self.seat.badge();
        Process::find(badge.pid).is_some()
            && (badge.session.is_some() || badge.mcp_servers > 0 || Instant::now() < self.leaves_at)
    }
}

pub async fn run(Args { key, pid, stem }: Args) -> Result<()> {
    nix::unistd::setsid()?;
    let (_life, mut interrupts) = (acquire_lock(&Badge::file(&key, "lock")?)?, Interrupts::listen()?);
    let harness = Process::find(pid).context("the harness has gone")?.harness();
    let mut listener = Listener::bind().await?;
    let address = Some(listener.address.clone());
    let seat = Arc::new(Seat(Mutex::default()));
    seat.update(|badge| {
        *badge = Badge { key: key.clone(), address, pid, harness, given: seat::given(), ..Badge::default() }
    });

    let conversation = Conversation::new(Link::start(stem, seat.clone()), seat.clone());
    let mut attendant =
        Attendant { seat, conversation, mcp_servers: JoinSet::new(), leaves_at: Instant::now() + GRACE };
    let mut glances = interval(GLANCE);
    glances.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while attendant.is_needed() {
        tokio::select! {
            stream = listener.accept() => {
                if let Err(why) = attendant.receive(BufReader::new(stream)).await {
                    tracing::warn!("a hook or an MCP server went unanswered: {why:#}");
                }
            }
            Some(_) = attendant.mcp_servers.join_next() => attendant.seat.update(|badge| badge.mcp_servers -= 1),
            _ = glances.tick() => attendant.conversation.tend().await,
            _ = interrupts.next() => break,
        }
    }
    // Once the port is free, anyone may listen on it.
    attendant.seat.update(|badge| badge.address = None);
    drop(listener);
    attendant.conversation.end().await;
    Badge::remove(&key);
    Ok(())
}
