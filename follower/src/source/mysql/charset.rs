//! Text as the log has it: in the column's character set.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::Result;
use encoding_rs::Encoding;

use super::bytes::big_endian;
use super::connection::{Connection, field};
use super::server::Server;

use crate::value::Folding;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Charset {
    Binary,
    Utf8,
    Utf32,
    Other(&'static Encoding),
    /// No decoder is known to agree with the server beyond ASCII.
    AsciiOnly,
    Unreadable,
}

impl Charset {
    pub fn named(name: &str) -> Self {
        Self::Other(match name {
            "binary" => return Self::Binary,
            "utf8" | "utf8mb3" | "utf8mb4" => return Self::Utf8,
            "utf32" => return Self::Utf32,
            "swe7" => return Self::Unreadable,
            "latin1" => encoding_rs::WINDOWS_1252,
            "latin2" => encoding_rs::ISO_8859_2,
            "cp1250" => encoding_rs::WINDOWS_1250,
            "cp1251" => encoding_rs::WINDOWS_1251,
            "koi8r" => encoding_rs::KOI8_R,
            "gbk" => encoding_rs::GBK,
            "cp932" => encoding_rs::SHIFT_JIS,
            "euckr" => encoding_rs::EUC_KR,
            "ucs2" | "utf16" => encoding_rs::UTF_16BE,
            "utf16le" => encoding_rs::UTF_16LE,
            _ => return Self::AsciiOnly,
        })
    }

    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        match self {
            Self::Utf8 | Self::Binary => str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Self::Utf32 => bytes.chunks(4).map(|point| char::from_u32(big_endian(point) as u32)).collect(),
            Self::Other(encoding) => encoding.decode_without_bom_handling_and_without_replacement(bytes),
            Self::AsciiOnly if bytes.is_ascii() => Self::Utf8.decode(bytes),
            Self::AsciiOnly | Self::Unreadable => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Collation {
    pub charset: Charset,
    pub folding: Folding,
}

/// One that ignores case ignores accents too, unless its name says otherwise.
pub fn folding(collation: &str) -> Folding {
    let has = |word| collation.split('_').any(|part| part == word);
    match has("ci") || has("ai") || has("w2") {
        false => Folding::None,
        true if has("as") || has("ascii") => Folding::Case,
        true => Folding::Accents,
    }
}

/// The server's collations, by the numbers that the log gives.
pub struct Collations(HashMap<usize, Collation>);

impl Collations {
    pub async fn read(connection: &mut Connection, server: &Server) -> Result<Self> {
        let mut rows =
            connection.rows("SELECT id, character_set_name, collation_name FROM information_schema.collations").await?;
        if server.is_mariadb() {
            // Since 10.10, those that serve several character sets have their numbers only here.
            rows.extend(
                connection.rows("SELECT * FROM information_schema.collation_character_set_applicability").await?,
            );
        }
        let collation = |row| {
            let text = |upper: &str, index| field::<String>(row, upper).or_else(|_| field(row, index)).ok();
            let charset = Charset::named(&text("CHARACTER_SET_NAME", 1)?);
            let id = field(row, "ID").or_else(|_| field(row, 0)).ok()?;
            Some((id, Collation { charset, folding: folding(&text("COLLATION_NAME", 2)?) }))
        };
        Ok(Self(rows.iter().filter_map(collation).collect()))
    }

    pub fn get(&self, id: usize) -> Option<Collation> {
        self.0.get(&id).copied()
    }
}
