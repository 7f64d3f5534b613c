//! The settings of this crate's property tests: seeded, and quick.

use proptest::test_runner::{Config, RngSeed};

pub fn seeded() -> Config {
    Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
