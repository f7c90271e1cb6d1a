//! Small histories, each beside the nearest one with the opposite verdict. Times are in ms.

use super::Promise::*;
use super::*;
use crate::history::*;
use crate::source::Row;
use crate::table::Id;

const KEY: Key = Key(1);
const NODE: Node = 1;
const OTHER_NODE: Node = 2;

/// A command that takes one millisecond.
fn call(at: Time) -> Call {
    Call { node: NODE, sent: at * MS, done: (at + 1) * MS }
}

impl History {
    /// A lease of 100 ms. Its token and its load's id are the time.
    fn grant(&mut self, at: Time) -> &mut Load {
        self.loads.push(Load {
            id: at as u64,
            key: KEY,
            began: call(at).done,
            row: Row { version: 0, exists: true },
            lagging: false,
            backdated: false,
            grant: Some(Grant { call: call(at), token: at as u64, runs_out: (at + 100) * MS, kept_until: FOREVER }),
            write: None,
        });
        self.loads.last_mut().unwrap()
    }

    /// A load that is stored for a second.
    fn fill(&mut self, granted: Time, written: Time) -> &mut Write {
        let load = self.grant(granted);
        load.grant.as_mut().unwrap().kept_until = written * MS;
        load.write.insert(Write {
            call: call(written),
            ttl: 1_000 * MS,
            version: None,
            tagged: false,
            outcome: Outcome::Stored,
        })
    }

    /// The same with a LEASE 0, from a snapshot taken at `view`.
    fn fill_backdated(&mut self, view: Time, granted: Time, written: Time) -> &mut Write {
        self.fill(granted, written);
        let load = self.loads.last_mut().unwrap();
        (load.began, load.backdated) = (view * MS, true);
        load.grant.as_mut().unwrap().runs_out = granted * MS;
        load.write.as_mut().unwrap()
    }

    /// A `hit` with the value of the load granted at `load`.
    fn read(&mut self, at: Time, load: u64) -> &mut Read {
        let written = self.loads.iter().find(|l| l.id == load);
        self.reads.push(Read {
            key: KEY,
            call: call(at),
            via: Via::Get,
            wants: Wants::default(),
            blocking: None,
            status: Status::Hit,
            content: Content::Load(load),
            token: None,
            version: written.and_then(|load| load.write?.version),
        });
        self.reads.last_mut().unwrap()
    }

    /// A reader that blocks, for up to 500 ms, from `at` until `answered`.
    fn wait(&mut self, at: Time, answered: Time, load: u64) -> &mut Read {
        let read = self.read(at, load);
        read.blocking = Some(Blocking { patience: 500 * MS, arrived: read.call.done });
        read.call.done = answered * MS;
        read
    }

    fn invalidate(&mut self, at: Time) -> &mut Invalidation {
        self.invalidations.push(Invalidation {
            scope: Scope::Key(KEY),
            call: call(at),
            force: Force::Hard,
            version: None,
            ack: Ack::Confirmed,
        });
        self.invalidations.last_mut().unwrap()
    }

    /// A hold of 100 ms.
    fn hold(&mut self, at: Time) {
        let start = *self.invalidate(at);
        let (ttl, end) = (100 * MS, None);
        self.holds.push(Hold { start, ttl, end });
    }

    fn fault(&mut self, from: Time, to: Time, edge: Edge) {
        let span = Span::new(from * MS, to * MS);
        let (name, edges) = (String::new(), vec![(edge, span)]);
        self.faults.push(Fault { name, span, edges });
    }

    fn write_mut(&mut self, nth: usize) -> &mut Write {
        self.loads[nth].write.as_mut().unwrap()
    }

    #[track_caller]
    fn breaks(&self, promise: Promise) {
        let broken: Vec<_> = check(self).iter().map(|v| v.promise).collect();
        assert_eq!(broken, [promise]);
    }

    #[track_caller]
    fn passes(&self) {
        let found = check(self);
        assert!(found.is_empty(), "{found:?}");
    }
}

/// A load begins, the key is invalidated, the load is stored, and a reader gets it.
fn stale_fill() -> History {
    let mut history = History::default();
    history.fill(10, 30);
    history.invalidate(20);
    history.read(100, 10);
    history.breaks(NoStaleFill);
    history
}

fn lost_since(since: Time, node: Node) -> Edge {
    let since = since * MS;
    Edge::Loses { node, since }
}

#[test]
fn only_an_invalidation_surely_between_load_and_read_convicts() {
    for concurrent in [10, 99] {
        let mut history = stale_fill();
        history.invalidations[0].call = call(concurrent);
        history.passes();
    }
}

#[test]
fn an_unanswered_invalidation_promises_nothing_but_one_out_of_memory_does() {
    let mut history = stale_fill();
    history.invalidations[0].ack = Ack::Unknown;
    history.passes();
    history.invalidations[0].ack = Ack::OutOfMemory;
    history.breaks(NoStaleFill);
}

#[test]
fn a_value_at_the_invalidations_version_may_stay() {
    let mut history = stale_fill();
    history.write_mut(0).version = Some(7);
    history.reads[0].version = Some(7);
    history.breaks(NoStaleFill);
    history.invalidations[0].version = Some(7);
    history.passes();
    history.invalidations[0].version = Some(8);
    history.breaks(NoStaleFill);
}

#[test]
fn a_soft_invalidation_allows_stale_but_no_hit() {
    let mut history = stale_fill();
    history.reads[0].status = Status::Stale;
    history.breaks(NoStaleFill);
    history.invalidations[0].force = Force::Soft;
    history.passes();
    history.reads[0].status = Status::Hit;
    history.breaks(NoStaleFill);
}

#[test]
fn an_invalidation_lost_in_a_crash_allows_stale_but_no_hit() {
    let mut history = stale_fill();
    history.fault(50, 60, lost_since(15, NODE));
    history.breaks(NoStaleFill);
    history.reads[0].status = Status::Stale;
    history.passes();
}

#[test]
fn a_crash_excuses_only_what_it_could_have_lost() {
    let saved_before = (50, lost_since(25, NODE));
    let elsewhere = (50, lost_since(15, OTHER_NODE));
    let after_the_read = (200, lost_since(15, NODE));
    let before_the_invalidation = (0, lost_since(0, NODE));
    for (at, edge) in [saved_before, elsewhere, after_the_read, before_the_invalidation] {
        let mut history = stale_fill();
        history.reads[0].status = Status::Stale;
        history.fault(at, at + 5, edge);
        history.breaks(NoStaleFill);
    }
}

#[test]
fn doubt_never_excuses_a_stale_or_overage_hit() {
    use Edge::*;
    for edge in
        [ForgetsEntries, Evicts, ForgetsPurges, EndsLeases, Pauses, ClocksDiffer, Demoted(NODE), CutOff(OTHER_NODE)]
    {
        let mut history = stale_fill();
        history.fault(0, 5_000, edge);
        history.breaks(NoStaleFill);
        history.reads[0].call = call(2_000);
        history.breaks(BoundedAge);
    }
}

#[test]
fn a_primary_that_was_cut_off_is_outside_promise_1_alone() {
    let mut history = stale_fill();
    history.fault(90, 5_000, Edge::CutOff(NODE));
    history.passes();
    history.reads[0].call = call(2_000);
    history.breaks(BoundedAge);
}

#[test]
fn peek_is_excused_on_a_replica_unless_it_has_caught_up() {
    let mut history = stale_fill();
    history.reads[0].via = Via::Peek;
    history.breaks(NoStaleFill);
    history.fault(90, 110, Edge::Demoted(NODE));
    history.passes();
    history.reads[0].via = Via::CaughtUpReplica;
    history.breaks(NoStaleFill);
}

#[test]
fn a_tag_purge_reaches_the_loads_that_name_its_tag() {
    let mut history = stale_fill();
    history.invalidations[0].scope = Scope::Tag(KEY.tag());
    history.passes();
    history.write_mut(0).tagged = true;
    history.breaks(NoStaleFill);
    history.invalidations[0].scope = Scope::Tag(KEY.tag() + 1);
    history.passes();
}

#[test]
fn no_such_row_needs_one_load_that_could_have_said_it() {
    let mut history = stale_fill();
    history.loads[0].row.exists = false;
    history.reads[0].content = Content::Nil;
    history.breaks(NoStaleFill);
    history.fill(22, 25);
    history.breaks(NoStaleFill);
    history.loads[1].row.exists = false;
    history.passes();
}

#[test]
fn age_counts_from_the_start_of_the_load() {
    let mut history = History::default();
    history.fill(10, 900);
    history.read(1_010, 10);
    history.passes();
    history.read(1_020, 10);
    history.breaks(BoundedAge);
    history.reads[1].status = Status::Stale;
    history.passes();
    history.reads[1].wants.max_age = Some(500 * MS);
    history.breaks(BoundedAge);
    history.fault(1_000, 2_000, Edge::ClocksDiffer);
    history.passes();
}

#[test]
fn a_reply_must_carry_what_was_written_and_what_was_asked_for() {
    let spoilers: [fn(&mut History); 7] = [
        |h| h.reads[0].content = Content::Garbage,
        |h| h.reads[0].content = Content::Nil,
        |h| h.reads[0].key = Key(2),
        |h| h.reads[0].version = Some(1),
        |h| h.reads[0].wants.min_version = Some(1),
        |h| h.reads[0].wants.no_stale = true,
        |h| h.write_mut(0).outcome = Outcome::Rejected,
    ];
    for spoil in spoilers {
        let mut history = History::default();
        history.fill(10, 20);
        history.read(30, 10).status = Status::Stale;
        history.passes();
        spoil(&mut history);
        history.breaks(FaithfulReplies);
    }
}

#[test]
fn a_second_lease_needs_the_first_to_end_run_out_or_be_fenced() {
    let two_leases = || {
        let mut history = History::default();
        history.grant(10);
        history.grant(50);
        history.invalidate(20).force = Force::Soft;
        history
    };
    two_leases().breaks(OneLoad);
    let excuses: [fn(&mut History); 6] = [
        |h| h.loads[0].grant.as_mut().unwrap().kept_until = 40 * MS,
        |h| h.loads[0].grant.as_mut().unwrap().runs_out = 40 * MS,
        |h| h.loads[1].grant.as_mut().unwrap().runs_out = 50 * MS,
        |h| h.invalidations[0].force = Force::Hard,
        |h| h.fault(30, 35, Edge::ForgetsEntries),
        |h| h.fault(30, 35, Edge::Evicts),
    ];
    for excuse in excuses {
        let mut history = two_leases();
        excuse(&mut history);
        history.passes();
    }
}

#[test]
fn a_loader_that_only_overran_must_not_be_fenced() {
    let mut history = History::default();
    history.fill(10, 1_000).outcome = Outcome::Fenced;
    history.breaks(Progress);
    history.write_mut(0).call = call(200 + REMEMBER / MS);
    history.passes();
    history.write_mut(0).call = call(1_000);
    history.fill(200, 210);
    history.passes();
}

#[test]
fn a_load_granted_after_a_waiter_arrived_must_answer_it_even_if_fenced() {
    let mut history = History::default();
    history.fill(20, 30).outcome = Outcome::Fenced;
    history.invalidate(25);
    history.fill(40, 50);
    history.wait(10, 60, 20);
    history.passes();
    history.reads[0].content = Content::Load(40);
    history.breaks(Progress);
    history.reads[0].status = Status::Wait;
    history.reads[0].content = Content::Nil;
    history.breaks(Progress);
    history.reads[0].status = Status::Miss;
    history.reads[0].token = Some(15);
    history.passes();
    history.reads[0].token = Some(35);
    history.breaks(Progress);
    history.loads.iter_mut().for_each(|load| load.lagging = true);
    history.passes();
}

#[test]
fn a_fenced_load_must_not_answer_a_later_waiter() {
    let mut history = History::default();
    history.fill(20, 30).outcome = Outcome::Fenced;
    history.invalidate(25);
    history.wait(22, 60, 20);
    history.breaks(FaithfulReplies);
}

#[test]
fn a_version_must_not_go_back_while_it_is_remembered() {
    let lagging_load = |at| {
        let mut history = History::default();
        history.invalidate(10).version = Some(8);
        history.fill(at, at + 10).version = Some(7);
        history.read(at + 20, at as u64);
        history
    };
    lagging_load(10 + REMEMBER / MS).passes();
    let mut history = lagging_load(30);
    history.breaks(VersionsNeverGoBack);
    history.fault(20, 25, Edge::EndsLeases);
    history.breaks(VersionsNeverGoBack);
    history.invalidate(20).force = Force::Delete;
    history.passes();
}

#[test]
fn nothing_is_stored_under_a_hold_unless_its_entry_was_lost() {
    let mut history = History::default();
    history.hold(10);
    history.fill(30, 40);
    history.breaks(NothingStoredWhileHeld);
    history.fault(20, 25, Edge::ForgetsEntries);
    history.passes();
}

#[test]
fn a_hold_that_runs_out_invalidates_again() {
    let mut history = History::default();
    history.hold(10);
    history.fill(50, 150);
    history.read(200, 50);
    history.breaks(NoStaleFill);
    history.holds[0].end = Some(*history.invalidate(30));
    history.passes();
}

#[test]
fn tokens_must_rise_across_a_failover() {
    let mut history = History::default();
    history.fill(10, 20);
    let later = history.grant(30).grant.as_mut().unwrap();
    (later.token, later.call.node) = (10, OTHER_NODE);
    history.breaks(TokensRise);
    history.fault(25, 100, Edge::ClocksDiffer);
    history.passes();
}

#[test]
fn a_fault_explains_a_refusal_but_never_a_stuck_waiter() {
    let mut history = History::default();
    let refusal = Trouble::Transient("LOADING".into());
    history.troubles.push((call(10), refusal));
    history.breaks(FaithfulReplies);
    history.fault(5, 20, Edge::EndsLeases);
    history.passes();
    history.troubles = vec![(call(10), Trouble::Unexpected("ERR".into()))];
    history.breaks(FaithfulReplies);
    history.troubles = vec![(call(10), Trouble::Stuck("GET".into()))];
    history.breaks(NoStuckWaiter);
}

#[test]
fn no_fault_explains_a_trespass_or_a_cost() {
    let mut history = History::default();
    history.fault(5, 20, Edge::ForgetsEntries);
    history.troubles = vec![(call(10), Trouble::Trespass("MGET".into()))];
    history.breaks(KeyPatterns);
    history.troubles = vec![(call(10), Trouble::Costly("entries".into()))];
    history.breaks(BoundedCost);
}

fn notes_lost_before(before: Time) -> Edge {
    Edge::LosesNotes { before: before * MS }
}

#[test]
fn a_hold_or_announced_version_survives_eviction_until_its_note_is_left_behind() {
    let mut held = History::default();
    held.hold(10);
    held.fill(50, 60);
    let mut announced = History::default();
    announced.invalidate(10).version = Some(8);
    announced.fill(50, 60).version = Some(7);
    announced.read(70, 50);
    for (mut history, promise) in [(held, NothingStoredWhileHeld), (announced, VersionsNeverGoBack)] {
        history.fault(14, 16, notes_lost_before(16));
        history.fault(20, 25, Edge::Evicts);
        history.breaks(promise);
        // The replica's last full resync came before the eviction.
        history.fault(30, 35, notes_lost_before(18));
        history.breaks(promise);
        history.fault(40, 45, notes_lost_before(28));
        history.passes();
    }
}

#[test]
fn a_version_that_was_only_stored_goes_with_its_evicted_value() {
    let mut history = History::default();
    history.fill(10, 15).version = Some(8);
    history.fill(30, 40).version = Some(7);
    history.read(50, 30);
    history.breaks(VersionsNeverGoBack);
    history.fault(20, 25, Edge::Evicts);
    history.passes();
}

#[test]
fn an_eviction_may_fence_loads_for_as_long_as_its_notes_last() {
    for (at, is_excused) in [(1_000, true), (100 + REMEMBER / MS, false)] {
        let mut history = History::default();
        history.fault(10, 20, Edge::Evicts);
        history.fill(at, at + 10).outcome = Outcome::Fenced;
        assert_eq!(check(&history).is_empty(), is_excused);
    }
}

#[test]
fn a_promoted_replica_may_keep_a_hold_that_ended_after_its_entry_was_deleted() {
    let mut history = History::default();
    history.hold(10);
    history.holds[0].end = Some(*history.invalidate(30));
    history.fill(60, 70).outcome = Outcome::Fenced;
    history.fault(40, 50, Edge::Promoted(NODE));
    history.breaks(Progress);
    history.invalidate(20).force = Force::Delete;
    history.passes();
    history.faults.clear();
    history.breaks(Progress);
}

#[test]
fn holds_that_are_evicted_together_fence_by_running_out_even_if_they_were_ended() {
    let mut history = History::default();
    history.hold(10);
    history.fault(20, 25, Edge::Evicts);
    history.holds[0].end = Some(*history.invalidate(30));
    history.grant(100);
    history.grant(120);
    history.breaks(OneLoad);
    history.hold(15);
    history.holds[1].end = Some(*history.invalidate(30));
    history.passes();
    history.faults.clear();
    history.breaks(OneLoad);
}

#[test]
fn a_burst_of_purges_may_fence_only_a_load_with_tags() {
    let mut history = History::default();
    history.fill(10, 30).outcome = Outcome::Fenced;
    history.fault(15, 20, Edge::ForgetsPurges);
    history.breaks(Progress);
    history.write_mut(0).tagged = true;
    history.passes();
}

#[test]
fn what_is_loaded_soon_after_a_promotion_is_no_hit_30_seconds_after_it() {
    let late_hit = |loaded: Time| {
        let mut history = History::default();
        history.fault(100, 200, Edge::Promoted(NODE));
        history.fill(loaded, loaded + 10).ttl = 3_600_000 * MS;
        history.read(30_300, loaded as u64);
        history
    };
    late_hit(20_150).passes();
    late_hit(20_000).breaks(OverlapEnds);
    let excuses: [fn(&mut History); 4] = [
        |h| h.reads[0].call = call(30_150),
        |h| h.reads[0].status = Status::Stale,
        |h| h.loads[0].grant = None,
        |h| h.faults[0].edges[0].0 = Edge::Promoted(OTHER_NODE),
    ];
    for excuse in excuses {
        let mut history = late_hit(1_000);
        history.fault(100, 10_000, Edge::CutOff(OTHER_NODE));
        history.breaks(OverlapEnds);
        excuse(&mut history);
        history.passes();
    }
}

#[test]
fn any_change_since_its_view_must_fence_a_backdated_load() {
    let changes: [fn(&mut History); 5] = [
        |h| _ = h.invalidate(220),
        |h| h.invalidate(220).force = Force::Soft,
        |h| h.invalidate(220).scope = Scope::Everything,
        |h| _ = h.fill(100, 220),
        |h| h.hold(120),
    ];
    for change in changes {
        let mut history = History::default();
        history.fill_backdated(210, 230, 240);
        history.passes();
        change(&mut history);
        history.breaks(OldViewsAreFenced);
        history.loads[0].began = 225 * MS;
        history.passes();
    }
}

#[test]
fn a_del_that_found_no_entry_cannot_fence_a_token_that_came_later() {
    let mut history = History::default();
    history.fill_backdated(10, 30, 50);
    history.read(60, 30);
    let del = history.invalidate(20);
    (del.force, del.ack) = (Force::Delete, Ack::NoEntry);
    history.passes();
    history.invalidations[0].call = call(40);
    let broken: Vec<_> = check(&history).iter().map(|v| v.promise).collect();
    assert_eq!(broken, [OldViewsAreFenced, NoStaleFill]);
}

#[test]
fn a_backdated_value_is_as_old_as_its_view() {
    let mut history = History::default();
    history.fill_backdated(10, 500, 510);
    history.read(1_000, 500);
    history.passes();
    history.read(1_020, 500);
    history.breaks(BoundedAge);
}

#[test]
fn a_backdated_load_may_be_fenced_for_nothing_and_answers_no_waiter() {
    let mut history = History::default();
    history.fill_backdated(15, 20, 30).outcome = Outcome::Fenced;
    history.fill(40, 50);
    history.wait(10, 60, 40);
    history.passes();
    history.reads[0].content = Content::Load(20);
    history.breaks(FaithfulReplies);
}

#[test]
fn a_put_is_fenced_by_what_others_change_and_not_by_itself_or_a_write_back() {
    let mut history = History::default();
    history.fill_backdated(210, 230, 240);
    history.loads[0].grant = None;
    history.invalidate(240);
    history.fill(100, 220);
    history.read(300, 230);
    history.passes();
    history.invalidate(225);
    let broken: Vec<_> = check(&history).iter().map(|violation| violation.promise).collect();
    assert_eq!(broken, [OldViewsAreFenced, NoStaleFill]);
}

#[test]
fn release_all_allows_a_second_lease_for_a_second_or_until_a_value_is_stored() {
    let mut history = History::default();
    history.grant(2_010);
    history.grant(2_050);
    history.openings.push((KEY, call(1_000)));
    history.breaks(OneLoad);
    history.openings.push((KEY, call(1_500)));
    history.passes();
    history.fill(1_600, 1_610);
    history.breaks(OneLoad);
}

#[test]
fn after_a_restart_a_del_may_find_an_empty_entry_and_fence_no_view() {
    let mut history = History::default();
    history.fill_backdated(10, 30, 50);
    history.invalidate(20).force = Force::Delete;
    history.breaks(OldViewsAreFenced);
    history.fault(1, 5, Edge::LosesNotes { before: MS });
    history.passes();
    history.invalidations[0].force = Force::Hard;
    history.breaks(OldViewsAreFenced);
}

/// A row that `NODE` was told of at 100, and a filter's answer from `node` at `asked`.
fn hidden_row(told: Told, node: Node, asked: Time) -> History {
    let mut history = History::default();
    history.filter.inserts.push(Insert { id: Id(1), call: call(100), told });
    history.filter.denials.push(Denial { id: Id(1), call: Call { node, ..call(asked) }, age: 0 });
    history
}

#[test]
fn a_filter_may_rule_out_a_row_only_until_its_invalidation_is_confirmed_whatever_a_crash_loses() {
    hidden_row(Told::Afterwards, NODE, 100).passes();
    let mut history = hidden_row(Told::Afterwards, OTHER_NODE, 200);
    history.fault(110, 120, Edge::Loses { node: NODE, since: 0 });
    history.breaks(NoHiddenRow);
}

#[test]
fn a_filter_may_miss_only_what_another_node_confirmed_while_cut_off_or_briefly_importing() {
    for edge in [Edge::CutOff(NODE), Edge::ImportsUnnoticed(NODE)] {
        let with_edge = |node, from| {
            let mut history = hidden_row(Told::Afterwards, node, 200);
            history.fault(from, 150, edge);
            history
        };
        with_edge(OTHER_NODE, 90).passes();
        with_edge(OTHER_NODE, 110).breaks(NoHiddenRow);
        with_edge(NODE, 90).breaks(NoHiddenRow);
    }
}

#[test]
fn a_hold_tells_a_filter_of_a_row_that_is_committed_while_it_stands() {
    let held = |committed| hidden_row(Told::ByHold { committed: committed * MS, held_until: 300 * MS }, NODE, 400);
    held(310).passes();
    let mut history = held(200);
    history.fault(210, 220, Edge::ForgetsEntries);
    history.breaks(NoHiddenRow);
    history.fault(150, 160, Edge::ForgetsEntries);
    history.passes();
}

#[test]
fn a_filter_begun_in_the_overlap_answers_nothing_30_seconds_after_the_promotion() {
    let answering = |begun: Time, asked: Time| {
        let mut history = History::default();
        history.fault(0, 10, Edge::Promoted(NODE));
        history.filter.denials.push(Denial { id: Id(1), call: call(asked), age: (asked - begun) * MS });
        history
    };
    answering(19_900, 29_900).passes();
    answering(20_100, 30_100).passes();
    answering(19_900, 30_100).breaks(OverlapEnds);
}

#[test]
fn a_second_promotion_starts_the_overlap_anew() {
    let mut history = History::default();
    history.fault(0, 10, Edge::Promoted(NODE));
    history.fill(15_000, 15_010).ttl = 60_000 * MS;
    history.read(31_000, 15_000);
    history.breaks(OverlapEnds);
    history.fault(10_000, 10_010, Edge::Promoted(NODE));
    history.passes();
}
