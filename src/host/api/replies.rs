//! Replies. Raw calls, because these allocate nothing.

use std::ffi::{CStr, CString};

use super::context::Ctx;
use crate::cache::{Answer, BatchName, Change, Error, Keep, Outcome, Page, Polled, Report, Status};

impl Ctx {
    #[inline]
    pub fn reply_word(self, word: &CStr) {
        ask!(self, RedisModule_ReplyWithSimpleString(word.as_ptr()));
    }

    pub fn reply_words(self, words: &[&CStr]) {
        self.reply_each(words.iter(), |word| self.reply_word(word));
    }

    #[inline]
    pub fn reply_int(self, number: i64) {
        ask!(self, RedisModule_ReplyWithLongLong(number));
    }

    #[inline]
    pub fn reply_array(self, length: usize) {
        ask!(self, RedisModule_ReplyWithArray(length as _));
    }

    #[inline]
    pub fn reply_bytes(self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => ask!(self, RedisModule_ReplyWithStringBuffer(bytes.as_ptr().cast(), bytes.len())),
            None => ask!(self, RedisModule_ReplyWithNull()),
        };
    }

    /// Tokens and versions go as text, because JavaScript and Lua round big integers.
    #[inline]
    pub fn reply_number(self, number: Option<u64>) {
        let mut digits = itoa::Buffer::new();
        self.reply_bytes(number.map(|number| digits.format(number).as_bytes()));
    }

    pub fn reply_error(self, error: &Error) {
        let text = CString::new(error.to_string()).unwrap_or_else(|_| c"ERR".into());
        ask!(self, RedisModule_ReplyWithError(text.as_ptr()));
    }

    #[inline(always)]
    pub fn reply_answer(self, answer: &Answer<impl AsRef<[u8]>>) {
        self.reply_array(5);
        self.reply_fields(answer);
    }

    pub fn reply_near_answer(self, answer: &Answer<&[u8]>, keep: Option<Keep>) {
        let Some(Keep { length, tags }) = keep else { return self.reply_answer(answer) };
        self.reply_array(7);
        self.reply_fields(answer);
        self.reply_int(length as i64);
        self.reply_each(tags.iter(), |tag| self.reply_number(Some(*tag)));
    }

    pub fn reply_polled(self, Polled { lease, news }: &Polled) {
        self.reply_array(5);
        self.reply_int(*lease as i64);
        self.reply_int(news.drops_all.into());
        self.reply_each(news.keys.iter(), |key| self.reply_bytes(Some(key)));
        self.reply_each(news.purges.iter().flat_map(|purged| &purged.tags), |tag| self.reply_number(Some(*tag)));
        self.reply_each(news.purges.iter().flat_map(|purged| &purged.prefixes), |prefix| {
            self.reply_bytes(Some(prefix))
        });
    }

    pub fn reply_batch(self, claimed: Option<(BatchName, &Page)>) {
        let Some((batch, page)) = claimed else { return self.reply_bytes(None) };
        self.reply_array(2);
        self.reply_bytes(Some(batch.to_string().as_bytes()));
        let mut digits = itoa::Buffer::new();
        self.reply_each(page.rows(), |row| {
            let (kind, value) = match row.change {
                Change::Add(sum) => (b"add", digits.format(sum).as_bytes()),
                Change::Put(value) => (b"put", value),
            };
            self.reply_each([row.id, kind, value].into_iter(), |field| self.reply_bytes(Some(field)));
        });
    }

    fn reply_each<T>(self, items: impl Iterator<Item = T> + Clone, reply: impl FnMut(T)) {
        self.reply_array(items.clone().count());
        items.for_each(reply);
    }

    #[inline(always)]
    fn reply_fields(self, answer: &Answer<impl AsRef<[u8]>>) {
        self.reply_word(match answer.status {
            Status::Hit => c"hit",
            Status::Stale => c"stale",
            Status::Miss => c"miss",
            Status::Wait => c"wait",
            Status::Unavailable => c"unavailable",
        });
        self.reply_bytes(answer.value.as_ref().map(AsRef::as_ref));
        self.reply_number(answer.token.map(|token| token.0));
        self.reply_number(answer.version.map(|version| version.0));
        self.reply_int(answer.age.map_or(-1, |age| age as i64));
    }

    pub fn reply_outcome(self, outcome: Outcome) {
        self.reply_word(match outcome {
            Outcome::Fenced => c"FENCED",
            Outcome::Outdated => c"OUTDATED",
            Outcome::Conflict => c"CONFLICT",
            Outcome::Ok => c"OK",
        });
    }

    pub fn reply_report(self, report: &Report<'_>) {
        match report {
            Report::Nil => self.reply_bytes(None),
            Report::Int(number) => self.reply_int(*number as i64),
            Report::Real(number) => _ = ask!(self, RedisModule_ReplyWithDouble(*number)),
            Report::Number(number) => self.reply_number(Some(*number)),
            Report::Bytes(bytes) => self.reply_bytes(Some(bytes)),
            Report::Text(text) => self.reply_bytes(Some(text.as_bytes())),
            Report::List(items) => self.reply_each(items.iter(), |item| self.reply_report(item)),
            Report::Map(fields) => {
                ask!(self, RedisModule_ReplyWithMap(fields.len() as _));
                for (name, report) in fields {
                    self.reply_bytes(Some(name));
                    self.reply_report(report);
                }
            }
        }
    }
}
