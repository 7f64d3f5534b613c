//! The checkout of a caller over HTTP, whose files the server cannot see.

use crewbus_protocol::{Refusal, Repository, Resource, Target, task::Commit};
use serde::Deserialize;

use crate::caller::Checkout;

/// The query of the server's address, which says what repository the caller's files are in.
#[derive(Deserialize)]
pub struct RemoteCheckout {
    repository: Option<Repository>,
}

impl RemoteCheckout {
    fn parse_resource(&self, word: &str) -> Result<Resource, String> {
        if Resource::has_class(word) {
            return word.parse();
        }
        let Some(repository) = &self.repository else {
            return Err("a path needs ?repository=NAME on this server's address; `crewbus invite` prints it".to_owned());
        };
        if word.starts_with('/') {
            return Err(format!("write {word} from the top of the repository"));
        }
        Resource::file(repository, word)
    }
}

impl Checkout for RemoteCheckout {
    fn repository(&self) -> Result<Option<Repository>, Refusal> {
        Ok(self.repository.clone())
    }

    fn target(&self) -> Result<Option<Target>, Refusal> {
        Ok(self.repository.clone().map(|repository| Target { repository, repository_name: None, base: None }))
    }

    fn resources(&self, words: &[String]) -> Result<Vec<Resource>, Refusal> {
        let resources: Result<_, _> = words.iter().map(|word| self.parse_resource(word)).collect();
        resources.map_err(|reason| Refusal::invalid("resources", reason))
    }

    /// There is no repository to look a revision up in, so it has to be a commit's id.
    fn commit(&self, revision: Option<&str>, _: &[Resource]) -> Result<Option<Commit>, Refusal> {
        let Some(revision) = revision else { return Ok(None) };
        let commit = revision.parse().map_err(|reason| Refusal::invalid("commit", reason))?;
        Ok(Some(commit))
    }
}
