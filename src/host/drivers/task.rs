//! Visits a key that no command named.

use crate::cache::{OwnedKey, Task};
use crate::host::api::clock;
use crate::host::api::strings::OwnedArg;
use crate::host::data::cache::with_cache;
use crate::host::data::key::Access;
use crate::host::data::keyspace::Keyspace;

pub fn run(keys: &mut Keyspace, key: &OwnedKey, task: Task) {
    keys.ctx().select(key.db);
    match task {
        Task::Visit | Task::Republish => visit(keys, key, task),
        Task::Claim => serve_claims(keys, key),
    }
}

fn serve_claims(keys: &mut Keyspace, key: &OwnedKey) {
    let dismiss = |why| with_cache(|cache| cache.buffers.claims.dismiss(key, &why));
    // They ask again, and are redirected.
    if !keys.ctx().flags().is_primary() || !keys.serves(&key.name) {
        return dismiss(Ok(()));
    }
    let name = OwnedArg::new(&key.name);
    match keys.open_buffer(name.arg()) {
        Ok(mut open) => with_cache(|cache| cache.serve_claims(key, open.contents(), clock::now())),
        Err(error) => dismiss(Err(error)),
    }
}

fn visit(keys: &mut Keyspace, key: &OwnedKey, task: Task) {
    let has_waiters = || with_cache(|cache| cache.loads.has_waiters_on(key.borrow()));
    let dismiss = |why| with_cache(|cache| cache.loads.dismiss_waiters(key, why, clock::now()));
    // A waiter's new lease would create the key here, though its slot may have moved. It asks again and is redirected.
    if has_waiters() && !keys.serves(&key.name) {
        dismiss(&Ok(()));
    }
    let name = OwnedArg::new(&key.name);
    let visited = keys.open(name.arg(), Access::WriteNoTouch).and_then(|open| {
        // Such a visit would have nothing to clean up, and might bring an evicted hold back into a slot that has moved.
        if !open.has_entry() && !has_waiters() {
            return Ok(());
        }
        let republish = (task == Task::Republish).then(|| open.expiry());
        open.visit(clock::now(), &(), None, |visit, ()| republish.into_iter().for_each(|limit| visit.republish(limit)))
    });
    if visited.is_err() {
        dismiss(&visited);
    }
}
