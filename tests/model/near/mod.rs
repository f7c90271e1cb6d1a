//! Near caches: seeded histories of processes that freeze, on a network that loses and delays their messages.

mod nodes;
mod process;
mod world;

use crate::promises::seeds;
use world::{Sabotage, World};

#[test]
fn no_copy_is_older_than_a_finished_write_in_random_histories() {
    let mut reached = [0; 5];
    for seed in 0..seeds() / 4 {
        let mut world = World::new(seed, None);
        assert_eq!(world.run(), Ok(()), "seed {seed}");
        let seen = world.seen;
        let counts = [seen.near_hits, seen.overtaken, seen.confirmed, seen.waited_out, seen.watchers_lost];
        reached.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    assert!(reached.iter().all(|count| *count > 100), "the histories miss a case: {reached:?}");
}

#[test]
fn breaking_a_rule_lets_an_old_copy_through() {
    use Sabotage::*;
    let of_writers = [NoSync, SkipSyncIfNothingWasHit, SyncOnePrimary, TakeFailedSyncForDone];
    let of_news = [IgnoreKeys, IgnoreTags, IgnorePrefixes, IgnoreDropAll, ConfirmFirst, ResumeAfterLoss];
    let of_readers =
        [NoLease, LeaseFromAnswer, LookUpFirst, KeepOvertaken, KeepOwnLoad, KeepForNextWatcher, CopyInLoader];
    let of_servers = [SilentEviction, CloseOnDisconnect, NoWaitAfterFailover, RenewInHandover, HideClockJump];
    let old_values = [&of_writers[..], &of_news, &of_readers, &of_servers].concat();
    for (sabotage, promise) in old_values.into_iter().map(|rule| (rule, "no old copy")).chain([(NoEnd, "bounded age")])
    {
        let is_caught = |seed| World::new(seed, Some(sabotage)).run().is_err_and(|(broken, _)| broken == promise);
        assert!((0..2000).any(is_caught), "{sabotage:?} did not break \"{promise}\"");
    }
}
