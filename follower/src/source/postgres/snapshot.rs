//! Which transactions a new read would see.

use anyhow::{Context, Result};

/// The log's transaction ids have 32 bits and wrap around, so a snapshot's are cut to match. The server keeps all
/// that are in use within half of that circle.
#[derive(PartialEq, Eq)]
pub struct Snapshot {
    /// This one and all later ones have yet to end, listed or not.
    xmax: u32,
    running: Vec<u32>,
}

impl Snapshot {
    /// From `xmin:xmax:running,running`.
    pub fn parse(text: &str) -> Result<Self> {
        let mut xids = text.split([':', ',']).skip(1).filter(|xid| !xid.is_empty());
        let cut = |xid: &str| xid.parse::<u64>().map(|xid| xid as u32);
        let xmax = cut(xids.next().context("PostgreSQL gave a snapshot with no xmax")?)?;
        let mut running = xids.map(cut).collect::<Result<Vec<_>, _>>()?;
        running.sort_unstable();
        Ok(Self { xmax, running })
    }

    pub fn has_ended(&self, xid: u32) -> bool {
        (xid.wrapping_sub(self.xmax) as i32) < 0 && self.running.binary_search(&xid).is_err()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transaction_has_ended_if_it_is_below_xmax_and_not_listed() {
        let snapshot = Snapshot::parse("10:14:10,12").unwrap();
        assert_eq!((9..16).filter(|&xid| snapshot.has_ended(xid)).collect::<Vec<_>>(), [9, 11, 13]);
    }

    #[test]
    fn ids_compare_across_the_wrap() {
        let wrap = 3_u64 << 32;
        let after = Snapshot::parse(&format!("{0}:{1}:{0},{2}", wrap - 2, wrap + 6, wrap + 4)).unwrap();
        let ended = [u32::MAX - 2, u32::MAX - 1, u32::MAX, 3, 4, 5, 6].map(|xid| after.has_ended(xid));
        assert_eq!(ended, [true, false, true, true, false, true, false]);
        let before = Snapshot::parse(&format!("{0}:{0}:", wrap - 1)).unwrap();
        assert!(before.has_ended(u32::MAX - 1) && !before.has_ended(3));
    }
}
