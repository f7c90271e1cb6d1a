//! Throwaway PostgreSQL servers. `CACHEASIDE_POSTGRES` names a version (such as `18`); the default is Debian's.
//!
//! A server has the default settings, but for `wal_level = logical`. Its database `shop` belongs to the user `cache`,
//! who has a password and may replicate, and is no superuser.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

pub use postgres::Client;
use postgres::{NoTls, SimpleQueryMessage};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use testkit::{Port, eventually};

pub const PASSWORD: &str = "pg-s3cret";

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/postgres.sh"));
    script.args(std::env::var("CACHEASIDE_POSTGRES")).stderr(Stdio::inherit());
    output_of(&mut script).trim().into()
});

/// `nobody`, for the server refuses to run as root.
const UNPRIVILEGED: u32 = 65534;

pub struct Postgres {
    process: Option<Child>,
    port: Port,
    dir: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Each setting is a line of `postgresql.conf`.
    pub fn start_with(settings: &[&str]) -> Self {
        let mut server = Self::empty();
        let mut initdb = server.program("initdb");
        output_of(initdb.args(["-D", "data", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync"]));
        let access = "host all postgres 127.0.0.1/32 trust\n\
                      host replication postgres 127.0.0.1/32 trust\n\
                      host all all 127.0.0.1/32 scram-sha-256\n\
                      local all all scram-sha-256\n";
        server.write("pg_hba.conf", access);
        server.configure(&["wal_level = logical"]);
        server.configure(settings);
        server.restart();
        let mut admin = server.connect_as("postgres", "postgres");
        admin.batch_execute(&format!("CREATE USER cache REPLICATION PASSWORD '{PASSWORD}'")).unwrap();
        admin.batch_execute("CREATE DATABASE shop OWNER cache").unwrap();
        server
    }

    /// Starts a standby that streams from this server, under the name `standby`.
    pub fn standby(&self) -> Self {
        let mut standby = Self::empty();
        let mut backup = standby.program("pg_basebackup");
        let primary = format!("host=127.0.0.1 port={} user=postgres application_name=standby", self.port());
        output_of(backup.args(["-D", "data", "-d", &primary, "-R", "--checkpoint=fast", "--no-sync"]));
        standby.restart();
        eventually("the standby streams", || self.value(&standby_has("state = 'streaming'")) == "1");
        standby
    }

    /// Starts a standby that every commit waits for. Freezing it stalls them: logged, but not visible.
    pub fn synchronous_standby(&self) -> Self {
        let standby = self.standby();
        self.set("synchronous_standby_names", "standby");
        eventually("the standby is synchronous", || self.value(&standby_has("sync_state = 'sync'")) == "1");
        standby
    }

    /// Makes a standby the primary of a new timeline.
    pub fn promote(&self) {
        assert_eq!(self.value("SELECT pg_promote()"), "t");
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// It also holds the Unix socket.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// For a rule file's `source`.
    pub fn url(&self) -> String {
        format!("postgres://cache:{PASSWORD}@127.0.0.1:{}/shop", self.port())
    }

    /// Such as 15.
    pub fn version(&self) -> u32 {
        self.value("SELECT current_setting('server_version_num')::int / 10000").parse().unwrap()
    }

    /// To `shop`, as its owner.
    pub fn connect(&self) -> Client {
        self.connect_as("cache", "shop")
    }

    pub fn connect_as(&self, user: &str, database: &str) -> Client {
        self.try_connect_as(user, database).unwrap()
    }

    pub fn try_connect_as(&self, user: &str, database: &str) -> Result<Client, postgres::Error> {
        Client::configure()
            .host("127.0.0.1")
            .port(self.port())
            .user(user)
            .password(PASSWORD)
            .dbname(database)
            .connect(NoTls)
    }

    /// Runs statements in `shop` as its owner, in one transaction.
    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.connect().batch_execute(sql).expect(sql);
    }

    /// Runs statements in `shop` as the superuser, and gives the first value as text, or "" if there is none.
    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        let messages = self.connect_as("postgres", "shop").simple_query(sql).expect(sql);
        let first = messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        first.unwrap_or_default().to_owned()
    }

    /// Changes a setting that needs no restart. The value is as `SHOW` gives it.
    pub fn set(&self, name: &str, value: &str) {
        self.value(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        self.value("SELECT pg_reload_conf()");
        eventually("the setting is in force", || self.value(&format!("SHOW {name}")) == value);
    }

    /// Restarts it to let `cache` in only with TLS, and gives the file of the authority that its certificate is from.
    pub fn require_tls(&mut self) -> PathBuf {
        let Certificates { authority, certificate, key } = certificates();
        self.write("root.crt", &authority);
        self.write("server.crt", &certificate);
        self.write("server.key", &key);
        self.write("pg_hba.conf", "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n");
        self.configure(&["ssl = on"]);
        self.restart();
        self.dir().join("data/root.crt")
    }

    /// Adds lines to `postgresql.conf`, for the next start.
    pub fn configure(&self, settings: &[&str]) {
        let old = fs::read_to_string(self.dir().join("data/postgresql.conf")).unwrap();
        self.write("postgresql.conf", &format!("{old}{}\n", settings.join("\n")));
    }

    /// Writes a file of the data directory, which only the server may read.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.dir().join("data").join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        let owner = self.dir().metadata().unwrap();
        chown(&path, Some(owner.uid()), Some(owner.gid())).unwrap();
    }

    /// Stops the server if it runs, and starts it on the same port.
    pub fn restart(&mut self) {
        self.stop();
        let log = File::options().create(true).append(true).open(self.dir().join("log")).unwrap();
        let mut command = self.program("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-p", &self.port().to_string(), "-k"]).arg(self.dir());
        // The other kinds of shared memory would outlive a killed server.
        command.args(["-c", "dynamic_shared_memory_type=mmap"]).stdout(Stdio::null()).stderr(log);
        self.process = Some(testkit::process::spawn(command).unwrap());
        eventually("PostgreSQL takes connections", || {
            assert!(self.process.as_mut().unwrap().try_wait().unwrap().is_none(), "{}", self.log());
            self.try_connect_as("postgres", "postgres").is_ok()
        });
    }

    /// A fast shutdown, as a service manager asks for.
    pub fn stop(&mut self) {
        self.end(libc::SIGINT);
    }

    /// A crash: nothing more is written, and the next start recovers from the WAL.
    pub fn kill(&mut self) {
        self.end(libc::SIGQUIT);
    }

    pub fn freeze(&self) {
        self.signal_all(libc::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal_all(libc::SIGCONT);
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join("log")).unwrap_or_default()).into_owned()
    }

    fn empty() -> Self {
        let dir = tempfile::Builder::new().prefix("cacheaside-postgres-").tempdir().unwrap();
        if dir.path().metadata().unwrap().uid() == 0 {
            chown(dir.path(), Some(UNPRIVILEGED), Some(UNPRIVILEGED)).unwrap();
        }
        Self { process: None, port: Port::reserve(), dir }
    }

    fn program(&self, name: &str) -> Command {
        let owner = self.dir().metadata().unwrap();
        let mut command = Command::new(PROGRAMS.join(name));
        command.current_dir(self.dir()).env_clear().uid(owner.uid()).gid(owner.gid());
        command
    }

    fn end(&mut self, how: i32) {
        let Some(process) = &mut self.process else { return };
        if process.try_wait().unwrap().is_none() {
            signal(process.id(), how);
            self.thaw();
            eventually("PostgreSQL has stopped", || self.process.as_mut().unwrap().try_wait().unwrap().is_some());
        }
        self.process = None;
    }

    /// Each of the server's processes leads a group of its own, so they are signalled one by one.
    fn signal_all(&self, number: i32) {
        let pid = self.process.as_ref().expect("the server is not running").id();
        // A stopped parent reaps no child, so none of their ids can pass to another process meanwhile.
        signal(pid, libc::SIGSTOP);
        let children = fs::read_dir("/proc").unwrap().filter_map(|entry| {
            let child: u32 = entry.ok()?.file_name().to_str()?.parse().ok()?;
            let status = fs::read_to_string(format!("/proc/{child}/status")).ok()?;
            status.contains(&format!("\nPPid:\t{pid}\n")).then_some(child)
        });
        children.for_each(|child| signal(child, number));
        signal(pid, number);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("PostgreSQL's log:\n{}", self.log());
        }
        self.kill();
    }
}

/// In PEM.
pub struct Certificates {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

/// A new authority, and its certificate for 127.0.0.1.
pub fn certificates() -> Certificates {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    Certificates { authority: authority.pem(), certificate: certificate.pem(), key: key.serialize_pem() }
}

fn standby_has(condition: &str) -> String {
    format!("SELECT count(*) FROM pg_stat_replication WHERE application_name = 'standby' AND {condition}")
}

fn signal(pid: u32, number: i32) {
    // SAFETY: kill touches no memory.
    unsafe { libc::kill(pid as libc::pid_t, number) };
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
