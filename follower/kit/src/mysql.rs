//! Throwaway MySQL and MariaDB servers.
//!
//! Each has a database `shop`, a user `root` with no password, and the user `cache`, with only what the follower needs.
//! `CACHEASIDE_MYSQL` chooses MySQL's version (default `8.4`). Helpers panic on anything unexpected.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use mysql::prelude::{FromRow, Queryable};
use tempfile::TempDir;
use testkit::{Port, SIGCONT, SIGSTOP, eventually, process};

pub use mysql as driver;

/// The password of the user `cache`.
pub const PASSWORD: &str = "s3cret-of-cache";

/// The table by which the follower waits, on MySQL without GTIDs.
pub const MARKER: &str = "cacheaside_marker (name VARCHAR(191) PRIMARY KEY, writes BIGINT NOT NULL) ENGINE=InnoDB";

/// A start, with recovery from a crash, on a loaded machine.
const STARTUP: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    MariaDb,
    /// Without GTIDs.
    MySql,
    MySqlGtid,
}

impl Flavour {
    pub const ALL: [Self; 3] = [Self::MariaDb, Self::MySql, Self::MySqlGtid];

    fn binary(self) -> &'static Path {
        static MARIADB: OnceLock<PathBuf> = OnceLock::new();
        static MYSQL: OnceLock<PathBuf> = OnceLock::new();
        let version = || std::env::var("CACHEASIDE_MYSQL").unwrap_or_else(|_| "8.4".into());
        match self {
            Self::MariaDb => MARIADB.get_or_init(|| install("mariadb")),
            _ => MYSQL.get_or_init(|| install(&format!("mysql-{}", version()))),
        }
    }

    fn options(self) -> Vec<String> {
        let own: &[&str] = match self {
            Self::MariaDb => &["--binlog-format=ROW", "--log-slave-updates"],
            Self::MySql => &["--mysqlx=OFF", "--gtid-mode=OFF"],
            Self::MySqlGtid => &["--mysqlx=OFF", "--gtid-mode=ON", "--enforce-gtid-consistency=ON"],
        };
        let common = ["--log-bin=binlog", "--binlog-row-metadata=FULL", "--character-set-server=utf8mb4"];
        own.iter().chain(&common).map(|&option| option.into()).collect()
    }
}

fn install(name: &str) -> PathBuf {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/mysql.sh");
    let output = Command::new(script).arg(name).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "could not install {name}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

pub struct MySql {
    flavour: Flavour,
    options: Vec<String>,
    port: Port,
    child: Option<Child>,
    dir: TempDir,
    cleaner: Child,
}

impl MySql {
    pub fn start(flavour: Flavour) -> Self {
        Self::start_with(flavour, &[])
    }

    /// With further options of the server, such as `--sync-binlog=0`.
    pub fn start_with(flavour: Flavour, options: &[&str]) -> Self {
        let server = Self::start_empty(flavour, options.iter().map(|&option| option.into()).collect());
        server.run(&format!(
            "CREATE DATABASE shop; CREATE USER cache IDENTIFIED BY '{PASSWORD}';
             GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cache"
        ));
        if flavour == Flavour::MariaDb {
            server.run("GRANT SLAVE MONITOR ON *.* TO cache");
        }
        server.admit("shop");
        server
    }

    fn start_empty(flavour: Flavour, options: Vec<String>) -> Self {
        let dir = tempfile::Builder::new().prefix("cacheaside-mysql-").tempdir().unwrap();
        // A server that tests share is never dropped. This removes its files once the tests' process has ended.
        let mut cleaner = Command::new("sh");
        cleaner.args(["-c", "read _; sleep 1; rm -rf \"$0\""]).arg(dir.path());
        let cleaner = cleaner.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut server = Self { flavour, options, port: Port::reserve(), child: None, dir, cleaner };
        server.initialize();
        server.restart();
        server
    }

    fn initialize(&self) {
        let mut command = if self.flavour == Flavour::MariaDb {
            self.flavour.binary();
            let mut command = self.command(Path::new("mariadb-install-db"));
            command.args(["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"]);
            command
        } else {
            let mut command = self.command(self.flavour.binary());
            command.arg("--initialize-insecure");
            command
        };
        // MySQL fixes this one when it makes its data directory.
        command.args(self.options.iter().filter(|option| option.starts_with("--lower-case-table-names")));
        assert!(process::spawn(command).unwrap().wait().unwrap().success(), "{}", self.log());
    }

    fn command(&self, program: &Path) -> Command {
        let dir = self.dir.path();
        let log = File::options().create(true).append(true).open(dir.join("log")).unwrap();
        let mut command = Command::new(program);
        command.stdout(log.try_clone().unwrap()).stderr(log).arg("--no-defaults");
        command.arg(format!("--datadir={}/data", dir.display())).arg(format!("--tmpdir={}", dir.display()));
        // Many servers at once would use up the kernel's slots for asynchronous I/O.
        command.arg("--innodb-use-native-aio=0");
        if dir.metadata().unwrap().uid() == 0 {
            command.arg("--user=root");
        }
        command
    }

    /// Lets the user `cache` follow a database.
    pub fn admit(&self, database: &str) {
        self.run(&format!("GRANT SELECT ON `{database}`.* TO cache"));
        if self.flavour == Flavour::MySql {
            self.run(&format!(
                "CREATE TABLE `{database}`.{MARKER}; GRANT INSERT, UPDATE ON `{database}`.cacheaside_marker TO cache"
            ));
        }
    }

    pub fn flavour(&self) -> Flavour {
        self.flavour
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("the server is running").id()
    }

    /// The binlog's files are here.
    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join("log")).unwrap()).into()
    }

    /// The `source` of a rule file.
    pub fn url(&self) -> String {
        self.url_of("shop")
    }

    pub fn url_of(&self, database: &str) -> String {
        format!("mysql://cache:{PASSWORD}@127.0.0.1:{}/{database}", self.port())
    }

    /// As `root`, in `shop`.
    pub fn connect(&self) -> Session {
        self.try_connect(Some("shop")).unwrap()
    }

    pub fn try_connect(&self, database: Option<&str>) -> mysql::Result<Session> {
        connect(self.port(), database)
    }

    /// Runs statements as `root`, in no database.
    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.try_connect(None).unwrap().run(sql);
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn shutdown(&mut self) {
        self.run("SHUTDOWN");
        self.child.take().unwrap().wait().unwrap();
    }

    /// Kills the server if it is running, and starts it on the same port and data.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = self.command(self.flavour.binary());
        command.args(["--bind-address=127.0.0.1", "--relay-log=relay", "--pid-file=pid"]);
        command.args([format!("--port={}", self.port()), format!("--server-id={}", self.port())]);
        command.arg(format!("--socket={}/socket", self.dir.path().display()));
        command.args(self.flavour.options()).args(&self.options);
        self.child = Some(process::spawn(command).unwrap());
        let deadline = Instant::now() + STARTUP;
        while let Err(error) = self.try_connect(None) {
            let has_ended = self.child.as_mut().unwrap().try_wait().unwrap().is_some();
            assert!(!has_ended && Instant::now() < deadline, "the server did not start: {error}\n{}", self.log());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn freeze(&self) {
        process::signal(self.child.as_ref().unwrap(), SIGSTOP);
    }

    pub fn thaw(&self) {
        process::signal(self.child.as_ref().unwrap(), SIGCONT);
    }

    /// The binlog's current file and its size.
    pub fn position(&self) -> (String, u64) {
        let sql = self.either("SHOW MASTER STATUS", "SHOW BINARY LOG STATUS");
        let row: mysql::Row = self.try_connect(None).unwrap().one(sql);
        (row.get(0).unwrap(), row.get(1).unwrap())
    }

    /// Removes all of the binlog so far. It waits for readers to leave the old files.
    pub fn purge_binlog(&self) {
        self.run("FLUSH BINARY LOGS");
        let (file, _) = self.position();
        let mut session = self.try_connect(None).unwrap();
        eventually("the old binlog is gone", || {
            session.run(&format!("PURGE BINARY LOGS TO '{file}'"));
            session.one::<mysql::Row>("SHOW BINARY LOGS").get::<String, _>(0).unwrap() >= file
        });
    }

    /// Removes the binlog, and numbers its files from 1 again.
    pub fn reset_binlog(&self) {
        self.run(self.either("RESET MASTER", "RESET BINARY LOGS AND GTIDS"));
    }

    /// A read-only replica that has caught up. It replays the whole binlog, so none may have been purged.
    pub fn start_replica(&self) -> Self {
        let replica = Self::start_empty(self.flavour, self.options.clone());
        let port = self.port();
        replica.run(&match self.flavour {
            Flavour::MariaDb => format!(
                "CHANGE MASTER TO MASTER_HOST='127.0.0.1', MASTER_PORT={port}, MASTER_USER='root', MASTER_CONNECT_RETRY=1"
            ),
            flavour => format!(
                "CHANGE REPLICATION SOURCE TO SOURCE_HOST='127.0.0.1', SOURCE_PORT={port}, SOURCE_USER='root',
                 SOURCE_CONNECT_RETRY=1, SOURCE_RETRY_COUNT=86400, SOURCE_AUTO_POSITION={}",
                u8::from(flavour == Flavour::MySqlGtid)
            ),
        });
        replica.run("SET GLOBAL read_only = ON; START REPLICA");
        replica.wait_for_sync(self);
        replica
    }

    pub fn wait_for_sync(&self, primary: &Self) {
        let (file, size) = primary.position();
        let sql = format!("SELECT {}('{file}', {size}, 1)", self.either("MASTER_POS_WAIT", "SOURCE_POS_WAIT"));
        let mut session = self.try_connect(None).unwrap();
        eventually("the replica has caught up", || session.one::<Option<i64>>(&sql).is_some_and(|events| events >= 0));
    }

    /// Makes a replica a primary. What it has not yet applied is lost.
    pub fn promote(&self) {
        self.run("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF");
    }

    /// From now on a commit is logged, but stays invisible until a replica has acknowledged it.
    ///
    /// With no replica, or a frozen one, commits stall until `stop_semi_sync`. A restart stops it too.
    pub fn start_semi_sync(&self) {
        self.install_plugin("rpl_semi_sync_source", "semisync_source.so");
        self.run(self.either(
            "SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC, GLOBAL rpl_semi_sync_master_timeout = 3600000;
             SET GLOBAL rpl_semi_sync_master_enabled = ON",
            "SET GLOBAL rpl_semi_sync_source_timeout = 3600000; SET GLOBAL rpl_semi_sync_source_enabled = ON",
        ));
    }

    pub fn stop_semi_sync(&self) {
        self.run(&format!("SET GLOBAL rpl_semi_sync_{}_enabled = OFF", self.either("master", "source")));
    }

    /// Makes a replica acknowledge commits.
    pub fn acknowledge(&self) {
        self.install_plugin("rpl_semi_sync_replica", "semisync_replica.so");
        let role = self.either("slave", "replica");
        self.run(&format!("STOP REPLICA; SET GLOBAL rpl_semi_sync_{role}_enabled = ON; START REPLICA"));
    }

    /// Whether a commit is waiting for a replica.
    pub fn is_stalled(&self) -> bool {
        let sql = format!("SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_{}_wait_sessions'", self.either("master", "source"));
        self.try_connect(None).unwrap().one::<(String, u64)>(&sql).1 > 0
    }

    /// MariaDB has them built in.
    fn install_plugin(&self, name: &str, library: &str) {
        let mut session = self.try_connect(None).unwrap();
        let count = format!("SELECT COUNT(*) FROM information_schema.plugins WHERE plugin_name = '{name}'");
        if self.flavour != Flavour::MariaDb && session.one::<u64>(&count) == 0 {
            session.run(&format!("INSTALL PLUGIN {name} SONAME '{library}'"));
        }
    }

    fn either<T>(&self, mariadb: T, mysql: T) -> T {
        if self.flavour == Flavour::MariaDb { mariadb } else { mysql }
    }
}

impl Drop for MySql {
    fn drop(&mut self) {
        self.kill();
        _ = self.cleaner.kill().and_then(|()| self.cleaner.wait());
    }
}

/// As `root`, for a thread that cannot borrow the server.
pub fn connect(port: u16, database: Option<&str>) -> mysql::Result<Session> {
    let options = mysql::OptsBuilder::new().ip_or_hostname(Some("127.0.0.1")).tcp_port(port);
    mysql::Conn::new(options.user(Some("root")).db_name(database).prefer_socket(false)).map(Session)
}

/// A connection. The driver's own is there for prepared statements and the like.
pub struct Session(pub mysql::Conn);

impl Session {
    /// Runs one statement or several.
    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        if let Err(error) = self.try_run(sql) {
            panic!("{sql}: {error}");
        }
    }

    pub fn try_run(&mut self, sql: &str) -> mysql::Result<()> {
        let mut results = self.0.query_iter(sql)?;
        while let Some(mut rows) = results.iter() {
            rows.try_for_each(|row| row.map(drop))?;
        }
        Ok(())
    }

    /// The first row.
    #[track_caller]
    pub fn one<T: FromRow>(&mut self, sql: &str) -> T {
        self.0.query_first(sql).unwrap().expect("a row")
    }

    #[track_caller]
    pub fn all<T: FromRow>(&mut self, sql: &str) -> Vec<T> {
        self.0.query(sql).unwrap()
    }
}
