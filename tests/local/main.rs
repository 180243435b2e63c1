//! Black-box tests that need nothing but loopback. The tests that need Docker, root or a browser
//! are in `../system`.

mod bad_input;
mod eligibility;
mod failover;
mod faults;
mod http;
mod jobs;
mod lifecycle;
mod operations;
mod sim;
mod views;
