//! A mock vendor on loopback. It gives its responses in order, and after the last it stays silent.

use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};

#[derive(Clone)]
pub struct ReceivedRequest {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: Value,
}

pub struct MockServer {
    pub url: String,
    requests: Arc<Mutex<Vec<ReceivedRequest>>>,
    task: JoinHandle<()>,
}

pub fn http_response(status: u16, headers: &[&str], body: impl ToString) -> String {
    let headers = String::from_iter(headers.iter().map(|line| format!("{line}\r\n")));
    let body = body.to_string();
    format!("HTTP/1.1 {status} X\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

impl MockServer {
    pub async fn start(responses: impl Into<Vec<String>>) -> Self {
        let responses = responses.into();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));

        let received = requests.clone();
        let task = tokio::spawn(async move {
            for response in responses {
                let (socket, _) = listener.accept().await.unwrap();
                let mut socket = BufReader::new(socket);
                let request = read_request(&mut socket).await;
                received.lock().unwrap().push(request);
                // The client hangs up on a response that is too long.
                _ = socket.write_all(response.as_bytes()).await;
            }
            std::future::pending().await
        });
        Self { url, requests, task }
    }

    pub fn requests(&self) -> Vec<ReceivedRequest> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for MockServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn read_request(socket: &mut BufReader<TcpStream>) -> ReceivedRequest {
    let mut head = String::new();
    // An empty line ends the head.
    while socket.read_line(&mut head).await.unwrap() > "\r\n".len() {}
    let head = head.to_lowercase();

    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    socket.read_exact(&mut body).await.unwrap();
    ReceivedRequest { head, body: serde_json::from_slice(&body).unwrap_or_default() }
}
