//! Writes and reads single messages of the stream, whatever they hold.
//!
//! There are two ways to read. The stream's leader answers an ordinary get, so the answer is current. Any replica
//! answers a direct get, quickly and in bulk, but it may be behind: what it returns is committed, yet more may exist.
//! So nothing may ever be concluded from what a direct get does not return.

use std::time::Duration;

use anyhow::Result;
use async_nats::{
    HeaderMap, Message, Request, StatusCode,
    jetstream::{
        ErrorCode,
        response::Response,
        stream::{RawMessage, RawMessageBuilder, RawMessageErrorKind},
    },
};
use bytes::Bytes;
use crewbus_protocol::{Timestamp, limits};
use crewbus_replica::WriteResult;
use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::{LedgerStream, api_error, check_response};

/// After this long, a write's outcome is unknown and it is sent again. Its condition makes that safe.
const WRITE_TIMEOUT: Duration = Duration::from_millis(750);
/// How long to wait for each message of a direct get.
const DIRECT_GET_TIMEOUT: Duration = Duration::from_millis(750);
const MAX_BATCH_BYTES: usize = 4 * limits::MIB;

/// Error 10164, which only a cluster gives: another write to the subject is in flight.
const WRITE_IN_FLIGHT: ErrorCode = ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT;

pub(super) struct StoredMessage {
    pub seq: u64,
    pub subject: String,
    pub payload: Bytes,
}

/// The broker's answer to a write.
#[derive(Deserialize)]
struct Ack {
    seq: Option<u64>,
    error: Option<AckError>,
}

#[derive(Deserialize)]
struct AckError {
    err_code: Option<ErrorCode>,
    description: Option<String>,
}

/// The headers of a message that replaces all earlier ones on its subject.
pub(super) fn rollup_headers() -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Rollup", "sub");
    headers
}

impl LedgerStream {
    /// Writes one message, and waits for the broker to acknowledge it.
    ///
    /// This is a plain request and not the library's `publish`. That reports errors 10164 and 10008 as `Other`,
    /// although they mean "try again" and not "no". It also takes a permit for each write, which this hot path has no
    /// use for.
    pub(super) async fn write(&self, subject: String, headers: HeaderMap, payload: Bytes) -> WriteResult {
        let request = Request::new().headers(headers).payload(payload).timeout(Some(WRITE_TIMEOUT));
        match self.nats.send_request(subject, request).await {
            Ok(reply) => read_ack(&reply.payload),
            Err(error) => {
                tracing::debug!("a write to the ledger of {} was not acknowledged: {error}", self.workspace);
                WriteResult::Unknown
            }
        }
    }

    /// Asks the stream's leader for the last message on a subject.
    pub(super) async fn get_last(&self, subject: String) -> Result<Option<StoredMessage>> {
        get_from_leader(self.shared.handle.raw_message_builder().last_by_subject(subject)).await
    }

    /// Asks the stream's leader for the first message on a subject that comes after `after_seq`.
    pub(super) async fn get_next(&self, subject: String, after_seq: u64) -> Result<Option<StoredMessage>> {
        get_from_leader(self.shared.handle.raw_message_builder().sequence(after_seq + 1).next_by_subject(subject)).await
    }

    /// Asks the stream's leader for the sequence of the first message on a subject that was stored at or after `time`.
    pub(super) async fn first_seq_since(&self, subject: String, time: Timestamp) -> Result<Option<u64>> {
        #[derive(Deserialize)]
        struct Found {
            message: RawMessage,
        }

        // The library's builder has no start time.
        let query = json!({ "start_time": time, "next_by_subj": subject });
        let response = self.shared.jetstream.request(format!("STREAM.MSG.GET.{}", self.name()), &query).await;
        if matches!(&response, Ok(Response::Err { error }) if error.error_code() == ErrorCode::NO_MESSAGE_FOUND) {
            return Ok(None);
        }
        let found: Found = check_response("return a message", response)?;
        Ok(Some(found.message.sequence))
    }

    /// Fetches up to `max_count` messages after `after_seq` with one direct get. The library's fetches only one.
    ///
    /// It returns those that arrive before anything goes wrong, which may be none. Errors are not reported, because the
    /// caller has to ask the stream's leader about an empty batch in any case.
    pub(super) async fn direct_get_batch(
        &self,
        subject: String,
        after_seq: u64,
        max_count: usize,
    ) -> Vec<StoredMessage> {
        let query =
            json!({ "seq": after_seq + 1, "next_by_subj": subject, "batch": max_count, "max_bytes": MAX_BATCH_BYTES });
        let inbox = self.nats.new_inbox();
        let Ok(mut replies) = self.nats.subscribe(inbox.clone()).await else { return Vec::new() };
        let api_subject = format!("$JS.API.DIRECT.GET.{}", self.name());
        if self.nats.publish_with_reply(api_subject, inbox, query.to_string().into()).await.is_err() {
            return Vec::new();
        }

        let mut messages = Vec::new();
        while let Ok(Some(reply)) = timeout(DIRECT_GET_TIMEOUT, replies.next()).await
            && let Some(message) = read_direct_reply(reply)
        {
            messages.push(message);
        }
        messages
    }
}

fn read_ack(payload: &[u8]) -> WriteResult {
    let Ok(ack) = serde_json::from_slice::<Ack>(payload) else { return WriteResult::Unknown };
    match ack.error {
        Some(AckError { err_code: Some(ErrorCode::STREAM_WRONG_LAST_SEQUENCE), .. }) => WriteResult::Conflict,
        Some(AckError { err_code: Some(WRITE_IN_FLIGHT | ErrorCode::CLUSTER_NOT_AVAILABLE), .. }) => {
            WriteResult::Unknown
        }
        Some(AckError { description: Some(reason), .. }) => WriteResult::Refused(reason),
        _ => ack.seq.map_or(WriteResult::Unknown, WriteResult::StoredAt),
    }
}

fn get_from_leader(query: RawMessageBuilder) -> BoxFuture<'static, Result<Option<StoredMessage>>> {
    async {
        match query.send().await {
            Ok(found) => Ok(Some(StoredMessage {
                seq: found.sequence,
                subject: found.subject.to_string(),
                payload: found.payload,
            })),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(api_error("return a message", error)),
        }
    }
    .boxed()
}

/// Returns `None` for the status message that ends a batch, and for any error.
fn read_direct_reply(reply: Message) -> Option<StoredMessage> {
    if reply.status.is_some_and(|status| status != StatusCode::OK) {
        return None;
    }
    let headers = reply.headers.as_ref()?;
    let seq = headers.get("Nats-Sequence")?.as_str().parse().ok()?;
    let subject = headers.get("Nats-Subject")?.to_string();
    Some(StoredMessage { seq, subject, payload: reply.payload })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ack_tells_a_conflict_and_a_refusal_from_an_unknown_outcome() {
        let error = |code: u64| json!({ "error": { "err_code": code, "description": "no" }, "seq": 0 }).to_string();
        for (ack, expected) in [
            (json!({ "stream": "CREWBUS_main", "seq": 7 }).to_string(), WriteResult::StoredAt(7)),
            (error(10071), WriteResult::Conflict),
            (error(10164), WriteResult::Unknown),
            (error(10008), WriteResult::Unknown),
            (error(10077), WriteResult::Refused("no".to_owned())),
            ("not JSON".to_owned(), WriteResult::Unknown),
        ] {
            assert_eq!(read_ack(ack.as_bytes()), expected, "{ack}");
        }
    }
}
