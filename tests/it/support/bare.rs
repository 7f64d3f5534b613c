use async_nats::{Client, ConnectError, ConnectOptions, Event, Message, Request, Subscriber};
use futures_util::StreamExt;
use serde_json::Value;
use tokio::{sync::mpsc, time::timeout};

use super::PATIENCE;

/// A client with nothing but a NATS library and a token.
pub struct Bare {
    pub nats: Client,
    name: String,
    events: mpsc::UnboundedReceiver<Event>,
}

impl Bare {
    pub async fn connect(url: &str, token: &str) -> Result<Self, ConnectError> {
        let name = token.split('.').nth(2).unwrap_or("nobody").to_owned();
        let (sender, events) = mpsc::unbounded_channel();
        let options = ConnectOptions::with_token(token.to_owned()).custom_inbox_prefix(format!("_INBOX.main.{name}"));
        let options = options
            .request_timeout(Some(PATIENCE))
            .event_callback(move |event| std::future::ready(_ = sender.send(event)));
        Ok(Self { nats: options.connect(url).await?, name, events })
    }

    /// Sends on `crew.main.<path>.<me>`.
    pub async fn send(&self, path: &str, request: Request) -> Value {
        let reply = self.nats.send_request(format!("crew.main.{path}.{}", self.name), request).await.unwrap();
        serde_json::from_slice(&reply.payload).unwrap()
    }

    pub async fn request(&self, path: &str, body: impl ToString) -> Value {
        self.send(path, Request::new().payload(body.to_string().into())).await
    }

    /// Returns once the broker has the subscription.
    pub async fn subscribe(&self, subject: &str) -> Subscriber {
        let subscriber = self.nats.subscribe(subject.to_owned()).await.unwrap();
        self.request("cmd.access.whoami", "{}").await;
        subscriber
    }

    pub async fn next(subscriber: &mut Subscriber) -> (String, Value) {
        let Message { subject, payload, .. } = timeout(PATIENCE, subscriber.next()).await.unwrap().unwrap();
        (subject.to_string(), serde_json::from_slice(&payload).unwrap())
    }

    /// Waits for the connection to report something that holds `text`.
    pub async fn hears(&mut self, text: &str) {
        let heard = async {
            while !self.events.recv().await.unwrap().to_string().to_lowercase().contains(&text.to_lowercase()) {}
        };
        timeout(PATIENCE, heard).await.unwrap_or_else(|_| panic!("the broker never said {text}"));
    }
}
