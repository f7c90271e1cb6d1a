//! A user who may touch only `app:*`, and tries everything on `vault:*`.
//!
//! The workload leaves both prefixes alone, so any change to the vault is the user's doing.

use testkit::{Conn, Reply, cmd};

use super::Injector;
use super::malformed::ODD_COUNTS;
use crate::history::Trouble;

const VAULT_KEYS: [&str; 4] = ["vault:value", "vault:loading", "vault:held", "vault:absent"];
/// The fields of INSPECT and FILTER LIST that do not move with time.
const STEADY_FIELDS: [&str; 9] =
    ["state", "value", "version", "remembered_version", "tokens", "backoff_left_ms", "prefix", "id", "fill"];

/// What a command needs to get at the vault.
struct Secrets {
    lease: u64,
    hold: String,
    build: String,
}

fn fill_vault(admin: &mut Conn) -> Secrets {
    admin.run("CACHEASIDE.SET vault:value secret VERSION 1 EX 600").ok();
    let filter = admin.run("CACHEASIDE.FILTER BEGIN vault:rows: 100").text();
    admin.run(cmd!("CACHEASIDE.FILTER", "COMMIT", filter, "EX", 600)).ok();
    Secrets {
        lease: admin.run("CACHEASIDE.GET vault:loading LEASE 600000").read().miss(),
        hold: admin.run("CACHEASIDE.HOLD vault:held EX 600").text(),
        build: admin.run("CACHEASIDE.FILTER BEGIN vault:next: 100").text(),
    }
}

fn describe_vault(admin: &mut Conn) -> Vec<String> {
    let mut maps = admin.pipeline(VAULT_KEYS.map(|key| cmd!("CACHEASIDE.INSPECT", key)));
    let filters = admin.run("CACHEASIDE.FILTER LIST").items().into_iter();
    maps.extend(filters.filter(|filter| filter.map()["prefix"].text().starts_with("vault:")));
    let steady = |reply: &Reply| {
        let mut map = reply.map();
        let holds = map.get("holds").map(|holds| holds.items().len());
        map.retain(|field, _| STEADY_FIELDS.contains(&field.as_str()));
        format!("{map:?}, holds: {holds:?}")
    };
    maps.iter().filter(|reply| !reply.is_nil()).map(steady).collect()
}

/// Each is well formed, and must get NOPERM.
fn forbidden(Secrets { lease, hold, build }: &Secrets) -> String {
    format!(
        "GET vault:value
         GET vault:absent BLOCK 1
         MGET 1 vault:value
         MGET 2 app:1 vault:value
         PEEK vault:value
         INSPECT vault:value
         SET vault:value forged FORCE
         SET vault:loading forged TOKEN {lease}
         SETNULL vault:value VERSION 2
         SET vault:value forged SINCE 1
         MARK vault:value
         EXTEND vault:loading {lease} LEASE 1
         RELEASE vault:loading {lease}
         FAIL vault:loading {lease}
         INVALIDATE vault:value
         INVALIDATE vault:held HOLD {hold}
         HOLD vault:value EX 600
         APPLY vault:value header
         PURGE PREFIX vault:
         PURGE PREFIX v SOFT LOCAL
         PURGE PREFIX app: PREFIX vault:
         PURGE TAG nothing PREFIX vault:
         PURGE PREFIX app
         FILTER BEGIN vault: 100
         FILTER BEGIN app 100
         FILTER ADD {build} vault:next:1
         FILTER COMMIT {build} EX 600
         FILTER ABORT {build}
         FILTER DROP vault:rows:
         INHERIT STALE
         INHERIT DROP"
    )
}

/// The keys or prefixes in a reply of LEASES or FILTER LIST.
fn names_in(command: &str, listing: &Reply) -> Vec<String> {
    let name =
        |item: &Reply| if command.contains("FILTER") { item.map()["prefix"].text() } else { item.items()[0].text() };
    if listing.is_error() { Vec::new() } else { listing.items().iter().map(name).collect() }
}

/// Runs a command as the client itself, in a transaction and in a script.
fn run_each_way(user: &mut Conn, command: &str) -> [Reply; 3] {
    let command = format!("CACHEASIDE.{}", command.trim());
    let [_, queued, executed] = user.pipeline(["MULTI", &command, "EXEC"]).try_into().expect("three replies");
    let in_multi = if queued.is_error() { queued } else { executed.items().remove(0) };
    let words: Vec<_> = command.split(' ').collect();
    [user.run(&command), in_multi, user.run(cmd!("EVAL", "return redis.pcall(unpack(ARGV))", 0, words))]
}

impl Injector<'_> {
    pub(super) fn trespass(&mut self) {
        let (mut admin, mut user) = (self.connect(0), self.connect(0));
        admin.run("ACL SETUSER tenant reset on nopass ~app:* +@all").ok();
        user.run("AUTH tenant anything").ok();
        let secrets = fill_vault(&mut admin);
        let before = describe_vault(&mut admin);

        // A module that refused this user everything would pass the rest.
        user.run("CACHEASIDE.PURGE PREFIX app:").ok();
        user.run("CACHEASIDE.MGET 1 app:loading LEASE 600000").reads()[0].miss();
        user.run("CACHEASIDE.FILTER BEGIN app:rows: 100").text();

        for command in ["LEASES", "LEASES vault:", "LEASES v COUNT 10000", "FILTER LIST"] {
            for listing in run_each_way(&mut user, command) {
                if let Some(name) = names_in(command, &listing).iter().find(|name| !name.starts_with("app:")) {
                    self.complain(0, Trouble::Trespass(format!("{command} showed {name}")));
                }
            }
        }
        for count in ODD_COUNTS {
            for keys in ["vault:value", "app:1 vault:value", "vault:value app:1"] {
                self.expect_refusal(&mut user, &format!("MGET {count} {keys}"), &["NOPERM", "ERR"]);
            }
        }
        for command in forbidden(&secrets).lines() {
            self.expect_refusal(&mut user, command.trim(), &["NOPERM"]);
        }
        let after = describe_vault(&mut admin);
        if after != before {
            self.complain(0, Trouble::Trespass(format!("the vault was {before:?}\nand is {after:?}")));
        }
    }

    fn expect_refusal(&mut self, user: &mut Conn, command: &str, codes: &[&str]) {
        let has_code = |reply: &Reply| reply.is_error() && codes.iter().any(|code| reply.error().starts_with(code));
        let replies @ [direct, in_multi, in_script] = &run_each_way(user, command);
        // In a script the server words its own refusals otherwise.
        if !(has_code(direct) && has_code(in_multi) && in_script.is_error()) {
            self.complain(0, Trouble::Trespass(format!("{command} answered {replies:?}")));
        }
    }
}
