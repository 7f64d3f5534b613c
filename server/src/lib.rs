//! Starts the broker and the services; backup and restore.
