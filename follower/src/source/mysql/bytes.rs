//! Reads the fields of an event. Each gives `None` if the event is too short.

#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// A little-endian integer of this many bytes.
    pub fn integer(&mut self, width: usize) -> Option<u64> {
        self.take(width).map(little_endian)
    }

    /// An integer whose first byte tells its width.
    pub fn packed(&mut self) -> Option<usize> {
        let value = match self.byte()? {
            252 => self.integer(2)?,
            253 => self.integer(3)?,
            254 => self.integer(8)?,
            small => small.into(),
        };
        value.try_into().ok()
    }

    /// Bytes that follow their packed count.
    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let count = self.packed()?;
        self.take(count)
    }

    pub fn bitmap(&mut self, bits: usize) -> Option<Bitmap<'a>> {
        self.take(bits.div_ceil(8)).map(Bitmap)
    }
}

#[derive(Clone, Copy)]
pub struct Bitmap<'a>(&'a [u8]);

impl Bitmap<'_> {
    pub fn has(self, bit: usize) -> bool {
        self.0[bit / 8] >> (bit % 8) & 1 == 1
    }
}

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}
