//! A web service with a leak, a spike and a stall, and its own load.

pub mod load;
mod routes;
pub mod server;
