//! Sources and sinks.
//!
//! [`api`] is the interface to the engine, and [`registry`] lists the connectors. Each system has a folder of its own.
//! The other modules hold what several connectors share.

pub mod api;
pub mod registry;

mod beacon;
mod discard;
mod export;
pub mod files;
pub mod http;
mod nats;
mod postgres;
pub mod s3;
mod socket;

pub mod back_off;
pub mod clock;
pub mod connector_state;
pub mod disk;
pub mod fault;
pub mod file_store;
pub mod listener;
pub mod logbook;
pub mod net;
pub mod paths;
pub mod publishing;
pub mod reject_line;
mod streaming;
