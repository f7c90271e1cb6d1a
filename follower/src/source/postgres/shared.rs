//! What the probe tells the log: the tables as they now are, the rules to purge, and how far the slot may move.
//!
//! An offset is an LSN and then the number of catalog changes. The log gives every purge that is due before it
//! reports any offset, and a head lies past all that was reported before the change. So no head is reached while a
//! change that was visible at the time has yet to be purged.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use pgwire_replication::Lsn;
use tokio::sync::Notify;

use super::catalog::Table;
use super::position::Position;
use crate::config::Config;
use crate::output::Output;
use crate::source::Offset;

pub struct Shared {
    pub config: Rc<Config>,
    /// What the server is told that it need keep no longer.
    pub confirmed: Cell<Lsn>,
    /// Wakes the log to report.
    pub has_news: Notify,
    server: String,
    tables: RefCell<Rc<[Table]>>,
    fingerprints: RefCell<String>,
    doubts: RefCell<Vec<(usize, &'static str)>>,
    catalog_changes: Cell<u64>,
    reached: Cell<Lsn>,
}

impl Shared {
    pub fn new(config: Rc<Config>, server: String, start: Lsn, confirmed: Lsn) -> Self {
        Self {
            config,
            confirmed: Cell::new(confirmed),
            has_news: Notify::new(),
            server,
            tables: RefCell::new(Rc::new([])),
            fingerprints: RefCell::default(),
            doubts: RefCell::default(),
            catalog_changes: Cell::new(0),
            reached: Cell::new(start),
        }
    }

    pub fn tables(&self) -> Rc<[Table]> {
        self.tables.borrow().clone()
    }

    pub fn set_tables(&self, tables: Rc<[Table]>) {
        self.tables.replace(tables);
    }

    /// The fingerprints are saved only behind the purges of these rules.
    pub fn announce(&self, fingerprints: String, doubts: Vec<(usize, &'static str)>) {
        self.fingerprints.replace(fingerprints);
        self.doubts.borrow_mut().extend(doubts);
        self.catalog_changes.update(|count| count + 1);
        self.has_news.notify_one();
    }

    /// The offset of this LSN, or of the log's own if that is further.
    pub fn offset(&self, lsn: Lsn) -> Offset {
        Offset::from(lsn.max(self.reached.get()).0) << 64 | Offset::from(self.catalog_changes.get())
    }

    pub fn with_position<T>(&self, read: impl FnOnce(Position<'_>) -> T) -> T {
        read(Position { server: &self.server, lsn: self.reached.get(), fingerprints: &self.fingerprints.borrow() })
    }

    /// The log has given every commit up to this LSN.
    pub fn report<B: Default>(&self, lsn: Lsn, output: &Output<B>) {
        for (rule, why) in self.doubts.take() {
            output.change(|changes| changes.doubt(&self.config.rules[rule], why));
        }
        // While the server reads up to where it was asked to start, it tells of earlier LSNs.
        self.reached.update(|reached| reached.max(lsn));
        self.with_position(|position| output.reached(self.offset(lsn), format_args!("{position}")));
    }
}
