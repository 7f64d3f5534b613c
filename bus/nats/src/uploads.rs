//! Reassembles request bodies that are too large for one message, and so arrive in parts.

use std::collections::HashMap;

use crewbus_protocol::{Code, Name, Refusal, limits, subject::PART_HEADER, verb::VerbSpec};

/// The limit on all unfinished uploads together. Past it they are all dropped, and their senders start again.
const MAX_TOTAL_BYTES: usize = 4 * limits::MAX_IMPORT_BYTES;

/// The unfinished uploads. Each sender has at most one.
#[derive(Default)]
pub(crate) struct Uploads(HashMap<Name, Upload>);

struct Upload {
    id: String,
    parts_received: usize,
    /// The bytes so far, or why the upload is refused. Only the last part can be answered, so a refusal waits for it.
    body: Result<Vec<u8>, Refusal>,
}

/// The value of a part's header: `UPLOAD N TOTAL`.
struct PartHeader<'a> {
    upload_id: &'a str,
    /// Counted from 1.
    number: usize,
    total: usize,
}

impl<'a> PartHeader<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let mut words = text.split(' ');
        let upload_id = words.next()?;
        let number = words.next()?.parse().ok()?;
        let total = words.next()?.parse().ok()?;
        Some(Self { upload_id, number, total })
    }
}

impl Uploads {
    /// Adds a part to its sender's upload, and returns the whole body if that was the last part.
    ///
    /// If `authorized` is a refusal at the first part, none of the upload's bytes are kept.
    pub fn add_part(
        &mut self,
        sender: &Name,
        header: &str,
        bytes: &[u8],
        spec: &VerbSpec,
        authorized: Result<(), Refusal>,
    ) -> Result<Option<Vec<u8>>, Refusal> {
        let part = PartHeader::parse(header).ok_or_else(|| Refusal::invalid(PART_HEADER, "write UPLOAD N TOTAL"))?;
        if self.total_bytes() > MAX_TOTAL_BYTES {
            tracing::warn!("unfinished uploads passed {MAX_TOTAL_BYTES} bytes and were dropped; senders will retry");
            self.0.clear();
        }

        let body_so_far = match self.0.remove(sender) {
            Some(upload) if upload.id == part.upload_id && upload.parts_received + 1 == part.number => upload.body,
            _ if part.number == 1 => authorized.map(|()| Vec::new()),
            _ => Err(Code::Unavailable.because("a part of the request went missing; send them all again")),
        };
        let body = body_so_far.and_then(|mut body| {
            spec.check_size(body.len() + bytes.len())?;
            body.extend(bytes);
            Ok(body)
        });

        if part.number >= part.total {
            return body.map(Some);
        }
        self.0.insert(sender.clone(), Upload { id: part.upload_id.to_owned(), parts_received: part.number, body });
        Ok(None)
    }

    fn total_bytes(&self) -> usize {
        self.0.values().map(|upload| upload.body.as_ref().map_or(0, Vec::len)).sum()
    }
}
