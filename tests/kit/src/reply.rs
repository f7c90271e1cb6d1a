//! Replies, with accessors that panic on the wrong shape.

use std::collections::BTreeMap;

use redis::Value;

/// One reply. A server's error is a reply too.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply(pub Value);

impl Reply {
    #[track_caller]
    pub fn ok(&self) {
        assert_eq!(self.0, Value::Okay);
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        match self.0 {
            Value::Int(number) => number,
            _ => panic!("expected an integer, got {self:?}"),
        }
    }

    /// A simple string, such as a write's outcome.
    #[track_caller]
    pub fn status(&self) -> String {
        match &self.0 {
            Value::Okay => "OK".into(),
            Value::SimpleString(word) => word.clone(),
            _ => panic!("expected a simple string, got {self:?}"),
        }
    }

    /// A bulk string, or nil.
    #[track_caller]
    pub fn bulk(&self) -> Option<Vec<u8>> {
        match &self.0 {
            Value::Nil => None,
            Value::BulkString(bytes) => Some(bytes.clone()),
            _ => panic!("expected a bulk string or nil, got {self:?}"),
        }
    }

    /// Any string or number, as text.
    #[track_caller]
    pub fn text(&self) -> String {
        self.to()
    }

    /// Converts as the `redis` crate does.
    #[track_caller]
    pub fn to<T: redis::FromRedisValue>(&self) -> T {
        match redis::from_redis_value_ref(&self.0) {
            Ok(converted) => converted,
            Err(error) => panic!("{error}: {self:?}"),
        }
    }

    pub fn is_nil(&self) -> bool {
        self.0 == Value::Nil
    }

    pub fn is_error(&self) -> bool {
        matches!(self.0, Value::ServerError(_))
    }

    /// The whole error line, code included.
    #[track_caller]
    pub fn error(&self) -> String {
        match &self.0 {
            Value::ServerError(e) => format!("{} {}", e.code(), e.details().unwrap_or_default()),
            _ => panic!("expected an error, got {self:?}"),
        }
    }

    #[track_caller]
    pub fn items(&self) -> Vec<Reply> {
        match &self.0 {
            Value::Array(items) | Value::Set(items) => items.iter().cloned().map(Reply).collect(),
            _ => panic!("expected an array, got {self:?}"),
        }
    }

    /// A RESP3 map, or the flat array that stands for it in RESP2.
    #[track_caller]
    pub fn map(&self) -> BTreeMap<String, Reply> {
        let Some(pairs) = self.0.as_map_iter() else {
            panic!("expected a map, got {self:?}");
        };
        pairs.map(|(name, value)| (Reply(name.clone()).text(), Reply(value.clone()))).collect()
    }

    /// A reply of GET or PEEK. Checks the type of each of its five fields.
    #[track_caller]
    pub fn read(&self) -> Read {
        let [status, value, token, version, age] = &self.items()[..] else {
            panic!("expected five fields, got {self:?}");
        };
        let number = |field: &Reply| field.bulk().map(|_| field.to());
        Read {
            status: status.status(),
            value: value.bulk(),
            token: number(token),
            version: number(version),
            age: age.int(),
        }
    }

    /// A reply of MGET.
    #[track_caller]
    pub fn reads(&self) -> Vec<Read> {
        self.items().iter().map(Reply::read).collect()
    }
}

/// `[status, value, token, version, age]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Read {
    pub status: String,
    pub value: Option<Vec<u8>>,
    pub token: Option<u64>,
    pub version: Option<u64>,
    pub age: i64,
}

impl Read {
    /// Asserts the status.
    #[track_caller]
    pub fn is(&self, status: &str) -> &Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    /// Asserts a `miss` and returns its token.
    #[track_caller]
    pub fn miss(&self) -> u64 {
        self.is("miss").granted()
    }

    /// Asserts a `hit` with this value.
    #[track_caller]
    pub fn hit(&self, value: impl AsRef<[u8]>) -> &Self {
        self.is("hit").holds(value.as_ref())
    }

    /// Asserts `stale` with this value.
    #[track_caller]
    pub fn stale(&self, value: impl AsRef<[u8]>) -> &Self {
        self.is("stale").holds(value.as_ref())
    }

    /// Asserts that there is a token and returns it.
    #[track_caller]
    pub fn granted(&self) -> u64 {
        assert!(self.token.is_some(), "expected a token: {self:?}");
        self.token.unwrap()
    }

    /// Asserts that there is no token.
    #[track_caller]
    pub fn tokenless(&self) -> &Self {
        assert_eq!(self.token, None, "{self:?}");
        self
    }

    #[track_caller]
    fn holds(&self, value: &[u8]) -> &Self {
        assert_eq!(self.value.as_deref(), Some(value), "{self:?}");
        self
    }
}
