//! `max-lag-ms`: seeded histories in which no writer invalidates, and single cases.

mod cases;
mod world;

use crate::judge::Verdict;
use crate::promises::seeds;
use world::{Sabotage, World};

fn run(world: &mut World) -> Verdict {
    (0..800).try_for_each(|_| world.step())
}

#[test]
fn no_hit_is_further_behind_than_the_bound_in_random_histories() {
    let mut reached = [0; 5];
    for seed in 0..seeds() {
        let mut world = World::new(seed, None);
        assert_eq!(run(&mut world), Ok(()), "seed {seed}");
        let seen = world.seen;
        let counts = [seen.vouched, seen.vouched_absent, seen.stale, seen.handed_over, seen.refused_commits];
        reached.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    assert!(reached.iter().all(|count| *count > 100), "the histories miss a case: {reached:?}");
}

#[test]
fn breaking_a_rule_breaks_the_bound() {
    for sabotage in [
        Sabotage::NoBound,
        Sabotage::ReadClockLast,
        Sabotage::IgnoreNewRun,
        Sabotage::NoPurgeAfterGap,
        Sabotage::ForgetFollowers,
        Sabotage::VouchForRestored,
    ] {
        let is_caught =
            |seed| run(&mut World::new(seed, Some(sabotage))).is_err_and(|(broken, _)| broken == "bounded lag");
        assert!((0..800).any(is_caught), "{sabotage:?} did not break the bound");
    }
}
