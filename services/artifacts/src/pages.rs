//! Keeps each artifact as numbered pages, with one object for each.
//!
//! An object cannot grow, so appending to a log replaces its last page. The cost of an append is therefore bounded by the
//! size of a page, and a long log is still read in a few large pieces.
//!
//! A worker redacts the secrets that it knows of. Keys of well-known formats are redacted here too, whoever sends them.

use crewbus_protocol::{
    Code, Refusal, TaskId,
    artifacts::{Append, Artifact, ArtifactPage, DiffSummary, Put, Read, Stored},
    fingerprint, json_encoded_len,
    limits::{MAX_ARTIFACT_PAGE_BYTES, MAX_ARTIFACT_PAGES},
    secret::KeyRedactor,
    subject,
};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};

use crate::store::Store;

/// Writes to one artifact take turns. Artifacts share this many locks, by the hash of their names.
const LOCK_COUNT: usize = 64;
const FULL_NOTICE: &str = "[the log is full]\n";

pub struct Pages {
    store: Store,
    locks: [Mutex<()>; LOCK_COUNT],
}

/// The content of one object, as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredPage {
    text: String,
    /// For a diff, how many pages it has. Those of a longer version of it may still exist.
    pages: Option<usize>,
    summary: Option<DiffSummary>,
    /// For a log, the request that last added to the page.
    writer: String,
    sequence: u64,
}

impl Pages {
    pub fn new(store: Store) -> Self {
        Self { store, locks: std::array::from_fn(|_| Mutex::new(())) }
    }

    pub async fn append(&self, request: Append) -> Result<Stored, Refusal> {
        let Append { id, artifact, writer, sequence, text } = request;
        if !artifact.is_log() {
            return Err(Refusal::invalid("artifact", "a diff is stored with `put`"));
        }
        require_fits_on_page(&text)?;
        let text = KeyRedactor::default().redact(&text);
        let name = name_of(&id, &artifact);
        let _turn = self.lock(&name).await;

        let mut number = self.count_log_pages(&name).await?.saturating_sub(1);
        let mut page = self.get(&name, number).await?.unwrap_or_default();
        let is_repeat = page.writer == writer && page.sequence >= sequence;
        let is_last_page = number + 1 == MAX_ARTIFACT_PAGES;
        if is_repeat || (is_last_page && page.text.ends_with(FULL_NOTICE)) {
            return Ok(Stored { pages: number + 1 });
        }

        if json_encoded_len(&page.text) + json_encoded_len(&text) <= MAX_ARTIFACT_PAGE_BYTES {
            page.text += &text;
        } else if is_last_page {
            page.text += FULL_NOTICE;
        } else {
            number += 1;
            page.text = text;
        }
        self.set(&name, number, &StoredPage { writer, sequence, ..page }).await?;
        Ok(Stored { pages: number + 1 })
    }

    pub async fn put(&self, request: Put) -> Result<Stored, Refusal> {
        let Put { id, artifact, page, pages, text, summary } = request;
        if artifact.is_log() {
            return Err(Refusal::invalid("artifact", "a log is stored with `append`"));
        }
        if page >= pages {
            return Err(Refusal::invalid("page", "count it from 0, up to one less than `pages`"));
        }
        require_fits_on_page(&text)?;
        let text = KeyRedactor::default().redact(&text);

        let name = name_of(&id, &artifact);
        let _turn = self.lock(&name).await;
        self.set(&name, page, &StoredPage { text, pages: Some(pages), summary, ..StoredPage::default() }).await?;
        Ok(Stored { pages })
    }

    pub async fn read(&self, request: &Read) -> Result<ArtifactPage, Refusal> {
        let name = name_of(&request.id, &request.artifact);
        // They are counted first. So if there is a later page, the text that is read next is complete.
        let log_pages = if request.artifact.is_log() { self.count_log_pages(&name).await? } else { 0 };
        let Some(page) = self.get(&name, request.page).await? else {
            return Err(Code::NotFound.because(format!("that part of {} is not stored, or no longer", request.id)));
        };

        let mut text = String::new();
        if !request.summary_only {
            text.extend(page.text.split_inclusive('\n').skip(request.skip_lines));
        }
        Ok(ArtifactPage { text, pages: page.pages.unwrap_or(log_pages).max(request.page + 1), summary: page.summary })
    }

    /// Finds the first page that is missing. Most logs are short, so it goes up in doubling steps and then bisects.
    async fn count_log_pages(&self, name: &str) -> Result<usize, Refusal> {
        let mut at_least = 0;
        let mut at_most = MAX_ARTIFACT_PAGES;
        while at_least < at_most {
            let probe = (2 * at_least).min(at_least.midpoint(at_most));
            if self.store.contains(&format!("{name}/{probe}")).await.map_err(unavailable)? {
                at_least = probe + 1;
            } else {
                at_most = probe;
            }
        }
        Ok(at_least)
    }

    async fn lock(&self, name: &str) -> MutexGuard<'_, ()> {
        self.locks[fingerprint(name) as usize % LOCK_COUNT].lock().await
    }

    async fn get(&self, name: &str, number: usize) -> Result<Option<StoredPage>, Refusal> {
        let Some(content) = self.store.get(&format!("{name}/{number}")).await.map_err(unavailable)? else {
            return Ok(None);
        };
        serde_json::from_slice(&content).map(Some).map_err(|error| unavailable(error.into()))
    }

    async fn set(&self, name: &str, number: usize, page: &StoredPage) -> Result<(), Refusal> {
        let content = serde_json::to_vec(page).expect("a page is plain data");
        self.store.put(&format!("{name}/{number}"), &content).await.map_err(unavailable)
    }
}

fn name_of(id: &TaskId, artifact: &Artifact) -> String {
    let id = subject::encode(id.as_str());
    match artifact {
        Artifact::Transcript { fence } => format!("{id}/transcript/{fence}"),
        Artifact::Checks { fence } => format!("{id}/checks/{fence}"),
        Artifact::Work { fence } => format!("{id}/work/{fence}"),
        Artifact::Diff { commit } => format!("{id}/diff/{commit}"),
        Artifact::SinceRework { commit } => format!("{id}/since_rework/{commit}"),
    }
}

fn require_fits_on_page(text: &str) -> Result<(), Refusal> {
    if json_encoded_len(text) <= MAX_ARTIFACT_PAGE_BYTES {
        return Ok(());
    }
    Err(Code::TooLarge.because(format!("one request takes {MAX_ARTIFACT_PAGE_BYTES} bytes of text; send it in pieces")))
}

fn unavailable(error: anyhow::Error) -> Refusal {
    Code::Unavailable.because(format!("the store of artifacts has failed: {error}"))
}
