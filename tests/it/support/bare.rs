//! A client that speaks NATS directly, with none of crewbus's code.

use std::fs;

use async_nats::{Client, ConnectError, ConnectOptions, Event, Request, Subscriber};
use futures_util::StreamExt;
use serde_json::Value;
use tokio::{sync::mpsc, time::timeout};

use super::{Bus, TIMEOUT};

/// A client of the workspace `main` that has only a NATS library and a token.
pub struct Bare {
    pub nats: Client,
    /// The name in the token.
    name: String,
    /// What the connection reports about itself, such as a permissions error or a disconnection.
    connection_events: mpsc::UnboundedReceiver<Event>,
}

impl Bare {
    /// Connects with a token of the form `crewbus.WORKSPACE.NAME.SECRET`, or with any other text to be refused.
    pub async fn connect(url: &str, token: &str) -> Result<Self, ConnectError> {
        let name = token.split('.').nth(2).unwrap_or("nobody").to_owned();
        let (sender, connection_events) = mpsc::unbounded_channel();
        let options = ConnectOptions::with_token(token.to_owned())
            .custom_inbox_prefix(format!("_INBOX.main.{name}"))
            .request_timeout(Some(TIMEOUT))
            .event_callback(move |event| {
                // This fails only once the client has been dropped, and then nobody wants the event.
                _ = sender.send(event);
                std::future::ready(())
            });

        let nats = options.connect(url).await?;
        Ok(Self { nats, name, connection_events })
    }

    /// Sends a request, which may have headers, on `crew.main.PATH.NAME`. Returns the reply.
    pub async fn send(&self, path: &str, request: Request) -> Value {
        let subject = format!("crew.main.{path}.{}", self.name);
        let reply = self.nats.send_request(subject, request).await.unwrap();
        serde_json::from_slice(&reply.payload).unwrap()
    }

    /// Sends `body` on `crew.main.PATH.NAME`. Returns the reply.
    pub async fn request(&self, path: &str, body: impl ToString) -> Value {
        let request = Request::new().payload(body.to_string().into());
        self.send(path, request).await
    }

    /// Subscribes, and returns once the broker has the subscription.
    pub async fn subscribe(&self, subject: &str) -> Subscriber {
        let subscriber = self.nats.subscribe(subject.to_owned()).await.unwrap();
        // The broker handles a connection's messages in order, so any reply proves that it has the subscription.
        self.request("cmd.access.whoami", "{}").await;
        subscriber
    }

    /// Waits for a subscription's next message, and returns its subject and its body.
    pub async fn next(subscriber: &mut Subscriber) -> (String, Value) {
        let message = timeout(TIMEOUT, subscriber.next()).await.unwrap().unwrap();
        let body = serde_json::from_slice(&message.payload).unwrap();
        (message.subject.to_string(), body)
    }

    /// Waits for a connection event that contains `text`, ignoring case. Earlier events are discarded.
    pub async fn wait_for_event(&mut self, text: &str) {
        let wanted = text.to_lowercase();
        let find_event = async {
            loop {
                let event = self.connection_events.recv().await.unwrap();
                if event.to_string().to_lowercase().contains(&wanted) {
                    break;
                }
            }
        };

        let found = timeout(TIMEOUT, find_event).await;
        assert!(found.is_ok(), "the broker never said {text}");
    }
}

/// Connects with the services' own credentials, which can read and write the broker's streams.
pub async fn connect_as_service(bus: &Bus) -> Client {
    let file = bus.home.path().join("broker/service-creds.json");
    let credentials: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    let password = credentials["password"].as_str().unwrap().to_owned();
    ConnectOptions::with_user_and_password("crewbus-ledger".to_owned(), password).connect(bus.url()).await.unwrap()
}
