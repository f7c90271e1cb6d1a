//! A generation: pages with one row an id, which take writes until it is sealed.

use std::collections::VecDeque;
use std::mem;

use super::Run;
use super::ledger::Size;
use super::names::{BatchName, GenerationName, LAST_PLACE};
use super::page::{Page, Row, check_room};
use crate::cache::error::{Result, refuse};
use crate::cache::maps::{Scrap, Shards};

/// A page, and a row in it.
type Place = (u32, u32);

enum State {
    /// With the run in which clients may write to it. One that came from elsewhere has none.
    Open(Shards<Place>, Option<Run>),
    /// The index is freed as the pages are, since freeing a large one at once would hold the server up.
    Sealed(Scrap<Place>),
}

pub struct Generation {
    pub name: GenerationName,
    pages: VecDeque<Page>,
    /// Of the first page. Those before it have been saved.
    first_place: u32,
    size: Size,
    state: State,
}

pub fn sealed<T>() -> Result<T> {
    refuse!("that generation is sealed here, and takes no more writes")
}

impl Generation {
    pub fn new(name: GenerationName, first_place: u32, run: Option<Run>) -> Self {
        Self {
            name,
            pages: VecDeque::new(),
            first_place,
            size: Size::default(),
            state: State::Open(Shards::default(), run),
        }
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn memory(&self) -> usize {
        let index = match &self.state {
            State::Open(index, _) => index.bytes(),
            State::Sealed(scrap) => scrap.bytes(),
        };
        size_of::<Self>() + index + self.pages.iter().map(Page::memory).sum::<usize>()
    }

    pub fn is_open_in(&self, run: Run) -> bool {
        matches!(self.state, State::Open(_, Some(own)) if own == run)
    }

    pub fn pages(&self) -> impl Iterator<Item = (BatchName, &Page)> {
        (self.first_place..).map(|place| BatchName { generation: self.name, place }).zip(&self.pages)
    }

    fn next_place(&self) -> u32 {
        self.first_place + self.pages.len() as u32
    }

    pub fn pages_mut(&mut self) -> impl Iterator<Item = &mut Page> {
        self.pages.iter_mut()
    }

    pub fn seal(&mut self) {
        self.state = match mem::replace(&mut self.state, State::Sealed(Scrap::default())) {
            State::Open(index, _) => State::Sealed(index.into_scrap()),
            sealed @ State::Sealed(_) => sealed,
        };
    }

    #[inline]
    fn find(&self, id: &[u8]) -> Result<Option<Place>> {
        let State::Open(index, _) = &self.state else { return sealed() };
        Ok(index.find(id, |(page, row)| self.pages[*page as usize].id(*row as usize) == id).copied())
    }

    /// Notes the last page's rows from that one on.
    fn index_from(&mut self, first_row: usize) {
        if let (State::Open(index, _), Some(page)) = (&mut self.state, self.pages.back()) {
            let place = self.pages.len() as u32 - 1;
            (first_row..page.len()).for_each(|row| index.insert(page.id(row), (place, row as u32)));
        }
    }

    /// It may grow by `room` bytes.
    #[inline]
    pub fn write(&mut self, row: Row<'_>, room: usize) -> Result<()> {
        if let Some((page, index)) = self.find(row.id)? {
            let page = &mut self.pages[page as usize];
            let before = page.bytes();
            page.merge(index as usize, row.change, room)?;
            self.size.bytes = self.size.bytes - before + page.bytes();
            return Ok(());
        }
        check_room(row.bytes(), room)?;
        if !self.pages.back().is_some_and(|last| last.takes(row)) {
            if self.next_place() > LAST_PLACE {
                refuse!("the generation's last page is full");
            }
            self.pages.back_mut().into_iter().for_each(Page::shrink);
            self.pages.push_back(Page::default());
        }
        let last = self.pages.back_mut().expect("there is a page");
        let index = last.len();
        last.push(row);
        self.index_from(index);
        self.size = Size { ids: self.size.ids + 1, bytes: self.size.bytes + row.bytes() };
        Ok(())
    }

    pub fn append(&mut self, place: u32, page: Page, room: usize) -> Result<()> {
        if place != self.next_place() {
            refuse!("page {place} does not follow its generation's last");
        }
        check_room(page.bytes(), room)?;
        for row in page.rows() {
            if self.find(row.id)?.is_some() {
                refuse!("the page has an id that its generation already has");
            }
        }
        self.size = Size { ids: self.size.ids + page.len(), bytes: self.size.bytes + page.bytes() };
        self.pages.push_back(page);
        self.index_from(0);
        Ok(())
    }

    pub fn drop_first_page(&mut self) {
        self.seal();
        if let (Some(page), State::Sealed(scrap)) = (self.pages.pop_front(), &mut self.state) {
            self.first_place += 1;
            self.size = Size { ids: self.size.ids - page.len(), bytes: self.size.bytes - page.bytes() };
            scrap.free_some();
        }
    }
}
