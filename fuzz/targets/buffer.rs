//! Pages as RESTORE and BUFAPPLY may bring them, among writes and claims: refused, or safe to drain and to save again.

#![no_main]

use cacheaside::cache::{BatchName, Buffer, Cache, Change, GenerationName, Instant, Result, Row};
use cacheaside::commands::parse;
use cacheaside_fuzz::assert_fit_to_send;

const NOW: Instant = Instant(1_800_000_000_000);

fn stored(buffer: &Buffer) -> Vec<Vec<u8>> {
    buffer.pages().map(|(batch, page)| page.encode(batch)).collect()
}

fn step(cache: &mut Cache, buffer: &mut Buffer, kind: u8, rest: &[u8]) -> Result<()> {
    let (id, value) = rest.split_at(rest.len().min(1));
    match kind % 8 {
        0 => _ = cache.buffer_write(buffer, Row::new(id, Change::Add(parse::increment(value)?))?, || NOW)?,
        1 => _ = cache.buffer_write(buffer, Row::new(id, Change::Put(value))?, || NOW)?,
        2 => buffer.replay(GenerationName::parse(value)?, Row::new(id, Change::Add(1))?)?,
        3 => buffer.append(rest)?,
        4 => {
            // Damage to a real page gets past the checks of length.
            let mut page = stored(buffer).pop().unwrap_or_default();
            page.iter_mut().zip(rest).for_each(|(byte, flips)| *byte ^= flips);
            buffer.append(&page)?;
        }
        5 => _ = buffer.discard(BatchName::parse(rest)?),
        6 => _ = cache.claim(buffer, 0, NOW),
        _ => _ = cache.claim(buffer, 0, NOW).map(|(batch, _)| batch).map(|batch| cache.confirm_saved(buffer, batch)),
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut cache = Cache::new(1, NOW);
    let mut buffer = cache.buffers.create();
    for (kind, rest) in input.split(|byte| *byte == b';').filter_map(<[u8]>::split_first) {
        let before = stored(&buffer);
        if let Err(error) = step(&mut cache, &mut buffer, *kind, rest) {
            assert_fit_to_send(&error);
            assert_eq!(stored(&buffer), before);
        }
        let (pages, mut loaded) = (stored(&buffer), cache.buffers.create());
        pages.iter().for_each(|page| loaded.append(page).expect("a saved page loads"));
        assert_eq!((stored(&loaded), loaded.ids()), (pages, buffer.ids()));
    }
});
