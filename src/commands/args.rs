//! A cursor over a command's arguments, whose errors name the argument.

use std::num::NonZeroU64;

use crate::cache::limits::{self, HOUR, TEN_YEARS};
use crate::cache::{Error, Millis, Result, Token, Version, WatcherId, Writer, quoted, refuse};

/// The longest option, with room to spare.
const WORD_BYTES: usize = 16;

/// An option's name, in capitals.
pub struct Word<'a> {
    capitals: [u8; WORD_BYTES],
    typed: &'a [u8],
}

impl Word<'_> {
    /// Empty if it is too long to be an option.
    pub fn name(&self) -> &[u8] {
        self.capitals.get(..self.typed.len()).unwrap_or_default()
    }

    pub fn unknown<T>(&self, known: &str) -> Result<T> {
        refuse!("syntax error: unknown option {}; the options are {known}", quoted(self.typed))
    }
}

/// A limit on a length of time, and its name in an error.
#[derive(Clone, Copy)]
pub struct Longest(Millis, &'static str);

pub const AN_HOUR: Longest = Longest(HOUR, " (the limit is one hour)");
pub const A_DECADE: Longest = Longest(TEN_YEARS, " (the limit is ten years)");

pub struct Args<'a, A>(pub &'a [A]);

impl<'a, A: AsRef<[u8]>> Args<'a, A> {
    #[inline]
    pub fn arg(&mut self, name: &str) -> Result<&'a A> {
        self.0.split_off_first().ok_or_else(|| Error::Refused(format!("syntax error: {name} needs a value")))
    }

    pub fn bytes(&mut self, name: &str) -> Result<&'a [u8]> {
        self.arg(name).map(A::as_ref)
    }

    #[inline]
    pub fn key(&mut self) -> Result<&'a A> {
        let key = self.arg("key")?;
        if key.as_ref().len() > limits::KEY_BYTES {
            refuse!("key is longer than the limit of {} bytes", limits::KEY_BYTES);
        }
        Ok(key)
    }

    /// `numkeys key [key ...]`
    ///
    /// The server finds no keys after a number that it cannot read, and so checks no ACL. It reads none with a 0 in front.
    pub fn counted_keys(&mut self) -> Result<&'a [A]> {
        let is_padded = self.0.first().is_some_and(|count| count.as_ref().starts_with(b"0"));
        let count = self.count("numkeys", limits::BATCH_KEYS)?;
        if is_padded {
            refuse!("numkeys must be written without leading zeros");
        }
        if count > self.0.len() {
            refuse!("numkeys is {count}, but fewer keys follow");
        }
        self.keys(count)
    }

    /// Takes the next `count` as keys.
    pub fn keys(&mut self, count: usize) -> Result<&'a [A]> {
        let all = self.0;
        (0..count).try_for_each(|_| self.key().map(drop))?;
        Ok(&all[..count])
    }

    #[inline]
    pub fn word(&mut self) -> Option<Word<'a>> {
        let typed = self.0.split_off_first()?.as_ref();
        let mut capitals = [0; WORD_BYTES];
        capitals.iter_mut().zip(typed).for_each(|(capital, letter)| *capital = letter.to_ascii_uppercase());
        Some(Word { capitals, typed })
    }

    fn number_noting(&mut self, name: &str, least: u64, most: u64, note: &str) -> Result<u64> {
        let text = self.bytes(name)?;
        match atoi_simd::parse_pos::<u64, false>(text) {
            Ok(number) if (least..=most).contains(&number) => Ok(number),
            _ => refuse!("{name} must be an integer from {least} to {most}{note}, not {}", quoted(text)),
        }
    }

    pub fn number(&mut self, name: &str, least: u64, most: u64) -> Result<u64> {
        self.number_noting(name, least, most, "")
    }

    /// A count that has a stated limit.
    pub fn count(&mut self, name: &str, most: usize) -> Result<usize> {
        self.number_noting(name, 1, most as u64, " (the limit)").map(|count| count as usize)
    }

    pub fn token(&mut self, name: &str) -> Result<Token> {
        self.number(name, 0, limits::NUMBER).map(Token)
    }

    pub fn version(&mut self, name: &str) -> Result<Version> {
        self.number(name, 0, limits::NUMBER).map(Version)
    }

    pub fn watcher(&mut self, name: &str) -> Result<WatcherId> {
        self.number(name, 0, limits::NUMBER).map(WatcherId)
    }

    /// The number after `BY`.
    pub fn writer(&mut self) -> Result<Writer> {
        self.number("BY", 1, limits::NUMBER).map(|number| Writer(NonZeroU64::new(number).expect("it is at least 1")))
    }

    pub fn millis(&mut self, name: &str, least: Millis, Longest(most, note): Longest) -> Result<Millis> {
        self.number_noting(name, least, most, note)
    }

    /// The time after `EX` or `PX`.
    pub fn expiry(&mut self, word: &Word<'_>, longest: Longest) -> Result<Millis> {
        match word.name() {
            b"EX" => self.number_noting("EX", 1, longest.0 / 1000, longest.1).map(|seconds| seconds * 1000),
            b"PX" => self.millis("PX", 1, longest),
            _ => word.unknown("EX and PX"),
        }
    }

    /// `EX s | PX ms`, and nothing after it.
    pub fn last_expiry(&mut self, longest: Longest) -> Result<Millis> {
        let word = self.word().ok_or_else(|| Error::Refused("syntax error: EX or PX is needed".into()))?;
        let expiry = self.expiry(&word, longest)?;
        self.end().map(|()| expiry)
    }

    /// `[NAME value]`, and nothing after it.
    pub fn last_option<T>(&mut self, name: &str, value: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        let value = match self.word() {
            Some(word) if word.name() == name.as_bytes() => Some(value(self)?),
            Some(word) => return word.unknown(name),
            None => None,
        };
        self.end().map(|()| value)
    }

    pub fn end(&self) -> Result<()> {
        match self.0.first() {
            Some(extra) => refuse!("syntax error: unexpected argument {}", quoted(extra.as_ref())),
            None => Ok(()),
        }
    }
}

/// Fills an option that may be given only once.
pub fn once<T>(slot: &mut Option<T>, name: &str, value: Result<T>) -> Result<()> {
    if slot.replace(value?).is_some() {
        refuse!("syntax error: {name} is given twice");
    }
    Ok(())
}
