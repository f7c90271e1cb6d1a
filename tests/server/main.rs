//! Black-box tests on real servers, a file a topic. Each test starts and stops its own.

mod kit;
