//! Damaged entries, as RESTORE and APPLY may bring: refused, or safe to read, change and save again.

#![no_main]

use cacheaside::cache::entry::codec;
use cacheaside::cache::{Effects, Provenance};
use cacheaside_fuzz::{Bench, KEY, assert_fit_to_send};

/// Each leaves an entry of another shape. Damage to a real one gets past the checks of length.
const SHAPES: [&[u8]; 5] = [
    b"GET",
    b"SET value FORCE",
    b"INVALIDATE VERSION 3;SET value VERSION 4 PX 5 GRACE 9 TAG a TAG bc",
    b"SETNULL VERSION 4 TAG a;INVALIDATE SOFT",
    b"INVALIDATE VERSION 3;HOLD PX 50;HOLD EX 50",
];

const USES: &[u8] = b"INSPECT;GET EARLY;EXTEND $;PURGE TAG a SOFT;INSPECT;GET NOSTALE;INVALIDATE SOFT VERSION 5;\
    SLEEP 100;SET other TOKEN $ VERSION 5;HOLD PX 5;SLEEP 100;GET;PURGE PREFIX u;INSPECT";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[shape, mode, header_change, value_change, ref damage @ ..] = input else { return };
    let mut bench = Bench::default();
    bench.run(SHAPES[usize::from(shape) % SHAPES.len()]);
    let (mut header, mut value) = bench.save().expect("an entry");
    header.resize(header.len().saturating_add_signed((header_change as i8).into()), 0);
    value.resize(value.len().saturating_add_signed((value_change as i8).into()), 0);
    header.iter_mut().zip(damage).for_each(|(byte, flips)| *byte ^= flips);

    let sent = (mode & 1 == 0).then_some(value.as_slice());
    let provenance = if mode & 2 == 0 { Provenance::Replicated } else { Provenance::Imported };
    let applied = bench.change(|cache, input| match codec::decode(&header, sent, input.stored.as_ref(), input.now) {
        Ok(decoded) if mode & 4 == 0 => (Ok(()), cache.replay((KEY, input.stored), decoded, sent, provenance)),
        Ok(decoded) => (Ok(()), cache.adopt(input, decoded, sent)),
        Err(error) => (Err(error), Effects::default()),
    });
    if let Err(error) = applied {
        return assert_fit_to_send(&error);
    }
    bench.assert_entry_can_be_sent();
    bench.run(USES);
});
