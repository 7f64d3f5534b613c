//! Keeps the daemon's [`SessionInfo`] in memory, and writes it to its file after each change.

use std::sync::Mutex;

use crate::discovery::SessionInfo;

pub struct InfoFile {
    info: Mutex<SessionInfo>,
}

impl InfoFile {
    pub fn create(info: SessionInfo) -> Self {
        write_or_warn(&info);
        Self { info: Mutex::new(info) }
    }

    pub fn current(&self) -> SessionInfo {
        self.info.lock().expect("no holder panics").clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut SessionInfo)) {
        let mut info = self.info.lock().expect("no holder panics");
        let before = info.clone();
        change(&mut info);
        if *info != before {
            write_or_warn(&info);
        }
    }
}

/// A failure is not fatal. With a full disk the hooks still work, and only the session's shell goes unrecognised.
fn write_or_warn(info: &SessionInfo) {
    if let Err(error) = info.write() {
        tracing::warn!("cannot save the session's file: {error:#}");
    }
}
