//! Sources and sinks.
//!
//! [`api`] is the interface to the engine, and [`registry`] lists the connectors. Each system has a folder of its own.
//! The other modules hold what several connectors share.

pub mod api;
pub mod registry;

mod amqp;
mod azure;
mod beacon;
mod discard;
mod export;
pub mod files;
mod ftp;
mod gcs;
mod hdfs;
pub mod http;
mod kafka;
mod nats;
mod odbc;
mod postgres;
mod radius;
pub mod s3;
mod sftp;
mod socket;

pub mod back_off;
mod bisection;
pub mod buckets;
pub mod clock;
pub mod connector_state;
mod database;
pub mod disk;
pub mod fault;
pub mod file_store;
pub mod listener;
pub mod logbook;
pub mod net;
pub mod paths;
pub mod publishing;
mod queue;
pub mod reject_line;
mod remote;
mod streaming;
