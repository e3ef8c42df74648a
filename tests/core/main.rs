//! The library, without Kafka or the command line.

mod extract;
mod layers;
mod sprt;
mod stored;
