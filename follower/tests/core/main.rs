//! All of the follower but its sources. A scripted database stands in for them, in front of real Redis servers.

mod cluster;
mod command_line;
mod filters;
mod one_server;
mod rule_file;
mod script;
mod sentinel;
mod sessions;
mod templates;
