//! The settings that the routes and the jobs share.

use crewbus_http::{UrlAllowlist, outgoing::OutgoingClient};

use crate::push_cipher::Seal;

/// What the adapter needs in order to call remote agents and push addresses.
#[derive(Clone)]
pub struct Setting {
    pub http: OutgoingClient,
    /// The addresses that push notifications may go to. If it is empty, push notifications are off.
    pub allowed: UrlAllowlist,
    pub seal: Seal,
}
