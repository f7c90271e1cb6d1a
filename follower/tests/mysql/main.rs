//! The built follower, against real MySQL and MariaDB servers.

/// Makes a test of a function for each of the named servers: `mariadb`, `mysql` (without GTIDs) and `gtid`.
macro_rules! on {
    ($($server:ident),+ => $test:ident) => {
        mod $test {
            $(#[test]
            fn $server() {
                super::$test(&mut crate::world::World::$server());
            })+
        }
    };
}

mod cascades;
mod check;
mod compression;
mod filters;
mod gaps;
mod rows;
mod statements;
mod tls;
mod visibility;
mod world;
mod xa;
