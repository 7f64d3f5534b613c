//! The defaults and bounds that apply to every provider.

use std::time::Duration;

use crewbus_protocol::limits::MIB;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
pub const MAX_TIMEOUT: Duration = Duration::from_secs(600);
pub const DEFAULT_RETRIES: u32 = 2;
pub const MAX_RETRIES: u32 = 10;
/// A call fails if the text of its answer reaches this size.
pub const MAX_ANSWER_BYTES: usize = MIB;
/// The limit on a whole HTTP body, or on a program's output. Reading stops here, and the call fails.
pub const MAX_OUTPUT_BYTES: usize = 8 * MIB;
/// A failure's message is shortened to this.
pub const MAX_MESSAGE_CHARS: usize = 600;
