//! A vendor on loopback, which gives its replies in order and then says nothing more.

use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    task::JoinHandle,
};

#[derive(Clone)]
pub struct Seen {
    /// In lower case.
    pub head: String,
    pub body: Value,
}

pub struct Server {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    task: JoinHandle<()>,
}

pub fn reply(status: u16, headers: &[&str], body: impl ToString) -> String {
    let (body, headers) = (body.to_string(), String::from_iter(headers.iter().map(|line| format!("{line}\r\n"))));
    format!("HTTP/1.1 {status} X\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

impl Server {
    pub async fn start(replies: impl Into<Vec<String>>) -> Self {
        let (listener, replies) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), replies.into());
        let (url, seen) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
        let log = seen.clone();
        let task = tokio::spawn(async move {
            for reply in replies {
                let (mut stream, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
                while stream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
                let head = head.to_lowercase();
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let mut body = vec![0; length.unwrap_or(0)];
                stream.read_exact(&mut body).await.unwrap();
                log.lock().unwrap().push(Seen { head, body: serde_json::from_slice(&body).unwrap_or_default() });
                _ = stream.write_all(reply.as_bytes()).await;
            }
            std::future::pending().await
        });
        Self { url, seen, task }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}
