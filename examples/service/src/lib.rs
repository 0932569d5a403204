//! A web service with two leaks, two spikes and a stall, and its own load.

pub mod load;
mod routes;
pub mod server;
