//! How badly things go wrong in one run. Each seed draws its own rates, so that some runs are gentle enough for work to
//! get far, and others are harsh.

use fastrand::Rng;

use crate::scenario::{Millis, pick};

pub struct FaultProfile {
    /// The chance that a message is lost.
    pub loss_chance: f32,
    /// The chance that a message is delayed by up to several seconds.
    pub delay_chance: f32,
    /// The chance that a message arrives twice.
    pub duplicate_chance: f32,
    /// The longest time that a message takes if it is not delayed.
    pub max_latency: Millis,
    pub max_time_between_faults: Millis,
    /// How much later than its first process each service's second one starts.
    pub second_process_delay: Millis,
}

impl FaultProfile {
    pub fn draw(rng: &mut Rng) -> Self {
        const CHANCES: [f32; 5] = [0.0, 0.0, 0.003, 0.02, 0.08];
        Self {
            loss_chance: pick(rng, &CHANCES),
            delay_chance: pick(rng, &CHANCES),
            duplicate_chance: pick(rng, &CHANCES),
            max_latency: pick(rng, &[2, 10, 40]),
            max_time_between_faults: pick(rng, &[600, 2_000, 5_000]),
            second_process_delay: rng.u64(0..200),
        }
    }
}
