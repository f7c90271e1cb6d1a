//! Connections.

use std::collections::BTreeMap;

use redis::{Cmd, RedisResult};

use crate::{PATIENCE, Reply};

/// Builds a command from arguments of any type, each sent as it is: `cmd!("SET", b"\0", 1)`.
#[macro_export]
macro_rules! cmd {
    ($($argument:expr),+ $(,)?) => {{
        let mut command = $crate::redis::Cmd::new();
        $(command.arg(&$argument);)+
        command
    }};
}

/// A line of text, split at white space with no quoting, or the result of [`cmd!`].
pub trait Command {
    fn into_cmd(self) -> Cmd;
}

impl Command for Cmd {
    fn into_cmd(self) -> Cmd {
        self
    }
}

impl Command for &str {
    fn into_cmd(self) -> Cmd {
        cmd!(self.split_whitespace().collect::<Vec<_>>())
    }
}

impl Command for String {
    fn into_cmd(self) -> Cmd {
        self.as_str().into_cmd()
    }
}

impl Command for &String {
    fn into_cmd(self) -> Cmd {
        self.as_str().into_cmd()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Resp2,
    Resp3,
}

impl Protocol {
    pub const BOTH: [Self; 2] = [Self::Resp2, Self::Resp3];
}

/// One connection. Dropping it closes it.
pub struct Conn(redis::Connection);

impl Conn {
    /// Connects to a loopback port.
    pub fn open(port: u16, protocol: Protocol) -> RedisResult<Self> {
        let protocol = match protocol {
            Protocol::Resp2 => "resp2",
            Protocol::Resp3 => "resp3",
        };
        let url = format!("redis://127.0.0.1:{port}/?protocol={protocol}");
        let connection = redis::Client::open(url)?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(connection))
    }

    /// Sends a command and reads its reply.
    #[track_caller]
    pub fn run(&mut self, command: impl Command) -> Reply {
        self.send(command);
        self.recv()
    }

    /// Like [`Self::run`], but a broken connection is an `Err` and not a panic.
    pub fn try_run(&mut self, command: impl Command) -> RedisResult<Reply> {
        self.try_send(command)?;
        self.try_recv()
    }

    /// Sends a command and leaves its reply for [`Self::recv`].
    #[track_caller]
    pub fn send(&mut self, command: impl Command) {
        self.try_send(command).expect("sending a command");
    }

    fn try_send(&mut self, command: impl Command) -> RedisResult<()> {
        self.0.send_packed_command(&command.into_cmd().get_packed_command())
    }

    #[track_caller]
    pub fn recv(&mut self) -> Reply {
        self.try_recv().expect("reading a reply")
    }

    pub fn try_recv(&mut self) -> RedisResult<Reply> {
        self.0.recv_response().map(Reply)
    }

    /// Sends all the commands in one write, then reads their replies.
    #[track_caller]
    pub fn pipeline(&mut self, commands: impl IntoIterator<Item = impl Command>) -> Vec<Reply> {
        let packed: Vec<_> = commands.into_iter().map(|command| command.into_cmd().get_packed_command()).collect();
        self.0.send_packed_command(&packed.concat()).expect("sending a pipeline");
        packed.iter().map(|_| self.recv()).collect()
    }

    /// `INFO section`.
    #[track_caller]
    pub fn info(&mut self, section: &str) -> Info {
        let text = self.run(cmd!("INFO", section)).text();
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Info(fields.map(|(k, v)| (k.into(), v.into())).collect())
    }

    #[track_caller]
    pub fn id(&mut self) -> i64 {
        self.run("CLIENT ID").int()
    }

    /// The `redis` crate's own connection, for publish and subscribe or push messages.
    pub fn raw(&mut self) -> &mut redis::Connection {
        &mut self.0
    }
}

/// The fields of an INFO reply.
#[derive(Clone, Debug, PartialEq)]
pub struct Info(pub BTreeMap<String, String>);

impl Info {
    #[track_caller]
    pub fn text(&self, field: &str) -> &str {
        match self.0.get(field) {
            Some(value) => value,
            None => panic!("INFO has no {field}: {self:?}"),
        }
    }

    #[track_caller]
    pub fn int(&self, field: &str) -> i64 {
        self.text(field).parse().expect("an integer INFO field")
    }
}
