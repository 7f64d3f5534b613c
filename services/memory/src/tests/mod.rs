//! Tests of the `memory` service on a real replica.

mod assumptions;
mod decisions;
mod observations;

use crewbus_replica::test_service::TestService;

use crate::Memory;

type MemoryService = TestService<Memory>;
