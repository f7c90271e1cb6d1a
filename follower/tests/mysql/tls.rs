//! TLS to the database.

use followkit::follower::Follower;
use followkit::mysql::{Flavour, MySql};

use crate::world::{SHOPS, SHOPS_RULE, World};

/// A key, and a certificate for loopback that is its own authority.
struct Certificates(tempfile::TempDir);

impl Certificates {
    fn new() -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let this = Self(tempfile::tempdir().unwrap());
        std::fs::write(this.path("cert.pem"), made.cert.pem()).unwrap();
        std::fs::write(this.path("key.pem"), made.signing_key.serialize_pem()).unwrap();
        this
    }

    fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }
}

#[track_caller]
fn expect_refusal(w: &World, url: &str, cause: &str) {
    let exit = Follower::check(w.file(url, SHOPS_RULE));
    assert!(exit.code == Some(1) && exit.output.contains(cause), "{exit:?}");
}

on!(mariadb => certificates_are_verified_both_ways);
fn certificates_are_verified_both_ways(w: &mut World) {
    expect_refusal(w, &format!("{}?ssl-mode=required", w.url()), "does not offer TLS");

    let (ours, others) = (Certificates::new(), Certificates::new());
    let options = [("ca", "cert.pem"), ("cert", "cert.pem"), ("key", "key.pem")];
    let options = options.map(|(option, file)| format!("--ssl-{option}={}", ours.path(file)));
    let server = MySql::start_with(Flavour::MariaDb, &options.each_ref().map(String::as_str));
    w.sql = server.connect();
    w.sql.run(&format!("{SHOPS}; ALTER USER cache REQUIRE X509"));
    let url = format!("{}?ssl-cert={}&ssl-key={}", server.url(), ours.path("cert.pem"), ours.path("key.pem"));
    let verified = format!("{url}&ssl-ca={}", ours.path("cert.pem"));

    expect_refusal(w, &server.url(), "Access denied");
    expect_refusal(w, &format!("{url}&ssl-mode=verify_identity"), "certificate");
    expect_refusal(w, &format!("{url}&ssl-ca={}", others.path("cert.pem")), "certificate");
    expect_refusal(w, &format!("{verified}&ssl-name=db.example"), "not valid for name");
    w.follow_at(&verified, SHOPS_RULE);
    w.expect("DELETE FROM shops WHERE id = 1", &["shop:1"], &["shop:2"]);
}

on!(gtid => tls_is_used_where_the_server_has_it);
fn tls_is_used_where_the_server_has_it(w: &mut World) {
    w.sql.run(&format!("{SHOPS}; ALTER USER cache REQUIRE SSL"));
    expect_refusal(w, &format!("{}?ssl-mode=disabled", w.url()), "Access denied");
    w.follow_at(&w.url(), SHOPS_RULE);
    w.expect("DELETE FROM shops WHERE id = 1", &["shop:1"], &["shop:2"]);

    w.follower().stop();
    w.sql.run("ALTER USER cache REQUIRE NONE; FLUSH PRIVILEGES");
    assert_eq!(Follower::check(w.file(&format!("{}?ssl-mode=disabled", w.url()), SHOPS_RULE)).code, Some(0));
}
