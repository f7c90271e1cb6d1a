//! A replication connection.
//!
//! Only pgwire-replication's framing is used. Its client has no SASLprep, cannot ask a silent server for a sign of
//! life, and buffers a number of rows whatever their size.

use std::fmt;

use anyhow::{Context, Result, bail};
use bytes::{Bytes, BytesMut};
use pgwire_replication::protocol::framing::{
    MessageReader, write_password_message, write_query, write_startup_message,
};
use pgwire_replication::protocol::messages::auth;
use pgwire_replication::protocol::{BackendMessage, ErrorFields, parse_auth_request};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncWriteExt, BufReader, ReadHalf, WriteHalf};

use super::address::{APPLICATION, Address, Socket, in_time};
use super::cursor::Cursor;
use super::types;

const PROTOCOL_3_0: i32 = 3 << 16;

/// A server that is busy decoding answers within half of `wal_sender_timeout`.
const SETTINGS: &str = "SET wal_sender_timeout = '30s'; SET statement_timeout = 0; SET lock_timeout = 0";

/// An error that the server has sent.
#[derive(Debug)]
pub struct ServerError(ErrorFields);

impl ServerError {
    /// The SQLSTATE, if the error is the server's.
    pub fn code(error: &anyhow::Error) -> Option<&str> {
        error.downcast_ref::<Self>()?.0.code.as_deref()
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_error_string())
    }
}

impl std::error::Error for ServerError {}

pub struct Reader {
    socket: BufReader<ReadHalf<Box<dyn Socket>>>,
    messages: MessageReader,
}

impl Reader {
    pub async fn next(&mut self) -> Result<BackendMessage> {
        let message = self.messages.read(&mut self.socket).await.context("lost the replication connection")?;
        if message.is_error() {
            bail!(ServerError(ErrorFields::parse(&message.payload)));
        }
        Ok(message)
    }
}

pub type Writer = WriteHalf<Box<dyn Socket>>;

pub struct Replication {
    pub reader: Reader,
    pub writer: Writer,
}

impl Replication {
    pub async fn connect(address: &Address) -> Result<Self> {
        let (socket, writer) = tokio::io::split(address.connect().await?);
        let reader = Reader { socket: BufReader::with_capacity(64 << 10, socket), messages: MessageReader::new() };
        let mut connection = Self { reader, writer };
        in_time(connection.log_in(address)).await?;
        in_time(connection.command(&format!("{SETTINGS}; {}", types::SETTINGS))).await?;
        // Such a database holds any bytes, and the server would fail at each try to pass them off as UTF-8.
        if in_time(connection.command("SHOW server_encoding")).await? == ["SQL_ASCII"] {
            in_time(connection.command("SET client_encoding = 'SQL_ASCII'")).await?;
        }
        Ok(connection)
    }

    /// Gives the values of the answer's rows. After `START_REPLICATION` there are none, and the log follows.
    pub async fn command(&mut self, command: &str) -> Result<Vec<String>> {
        write_query(&mut self.writer, command).await?;
        let mut values = Vec::new();
        loop {
            let message = self.reader.next().await?;
            if message.is_ready_for_query() || message.is_copy_both_response() {
                return Ok(values);
            }
            if message.tag == b'D' {
                let mut row = Cursor(&message.payload);
                for _ in 0..row.u16()? {
                    let length = (row.u32()? as i32).max(0);
                    values.push(String::from_utf8_lossy(row.take(length as usize)?).into_owned());
                }
            }
        }
    }

    async fn log_in(&mut self, address: &Address) -> Result<()> {
        let parameters = [
            ("user", address.user.as_str()),
            ("database", &address.database),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
            ("application_name", APPLICATION),
        ];
        write_startup_message(&mut self.writer, PROTOCOL_3_0, &parameters).await?;
        let (method, data) = self.challenge().await?;
        match method {
            auth::OK => {}
            auth::CLEARTEXT_PASSWORD => self.send_password(&address.password).await?,
            auth::MD5_PASSWORD => {
                let hash = md5_hash(address.user.as_bytes(), &address.password, Cursor(&data).array()?);
                self.send_password(hash.as_bytes()).await?;
            }
            auth::SASL => self.scram(&address.password).await?,
            _ => bail!("the server asks for a way to log in that is not a password or a certificate"),
        }
        while !self.reader.next().await?.is_ready_for_query() {}
        Ok(())
    }

    async fn send_password(&mut self, password: &[u8]) -> Result<()> {
        Ok(write_password_message(&mut self.writer, &[password, b"\0"].concat()).await?)
    }

    async fn scram(&mut self, password: &[u8]) -> Result<()> {
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        let mut first = BytesMut::new();
        frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut first)?;
        self.writer.write_all(&first).await?;
        self.writer.flush().await?;
        scram.update(&self.challenge().await?.1)?;
        write_password_message(&mut self.writer, scram.message()).await?;
        Ok(scram.finish(&self.challenge().await?.1)?)
    }

    async fn challenge(&mut self) -> Result<(i32, Bytes)> {
        loop {
            let message = self.reader.next().await?;
            if message.is_auth_request() {
                let (method, data) = parse_auth_request(&message.payload)?;
                return Ok((method, message.payload.slice_ref(data)));
            }
        }
    }
}
