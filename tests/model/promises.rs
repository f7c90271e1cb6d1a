//! The property test. `CACHEASIDE_SEEDS=100000` runs more of it.

use crate::judge::Verdict;
use crate::world::{Sabotage, World};

const STEPS: usize = 600;

pub fn seeds() -> u64 {
    std::env::var("CACHEASIDE_SEEDS").map_or(800, |count| count.parse().unwrap())
}

fn run(world: &mut World) -> Verdict {
    (0..STEPS).try_for_each(|_| world.step())?;
    world.drain()
}

#[test]
fn the_promises_hold_in_random_histories() {
    let mut reached = [0; 11];
    for seed in 0..seeds() {
        let mut world = World::new(seed, None);
        assert_eq!(run(&mut world), Ok(()), "seed {seed}");
        let seen = world.seen;
        let counts = [
            seen.fenced,
            seen.outdated,
            seen.late_fills,
            seen.handed_over,
            seen.taken_over,
            seen.filtered,
            seen.backdated,
            seen.refused,
            seen.side_by_side,
            seen.puts_stored,
            seen.puts_fenced,
        ];
        reached.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    assert!(reached.iter().all(|count| *count > 100), "the histories miss a case: {reached:?}");
}

#[test]
fn breaking_a_rule_breaks_its_promise() {
    for (sabotage, promise) in [
        (Sabotage::IgnoreTokens, "no stale fill"),
        (Sabotage::IgnoreWriteBackTags, "no stale fill"),
        (Sabotage::TrustInheritance, "no stale fill"),
        (Sabotage::HideInsertsFromFilter, "no stale fill"),
        (Sabotage::IgnoreBackdates, "no stale fill"),
        (Sabotage::ForgetEvictedVersions, "versions never go back"),
        (Sabotage::MarkLate, "no stale fill"),
        (Sabotage::ShareOneWriter, "no stale fill"),
        (Sabotage::NameNoWriter, "progress"),
        (Sabotage::AlwaysReleaseAll, "one load"),
        (Sabotage::NeverReleaseAll, "progress"),
        (Sabotage::IgnoreTtl, "bounded age"),
        (Sabotage::ShortenLeases, "one load"),
        (Sabotage::NeverWakeWaiters, "progress"),
        (Sabotage::ForgetAnnouncedVersions, "versions never go back"),
    ] {
        let is_caught =
            (0..200).any(|seed| run(&mut World::new(seed, Some(sabotage))).is_err_and(|(broken, _)| broken == promise));
        assert!(is_caught, "{sabotage:?} did not break \"{promise}\"");
    }
}
