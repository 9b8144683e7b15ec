//! The safe crate, on the device that `FLATVERBS_DEVICE` names.

mod common;
mod connections;
mod futures;
mod groups;
mod ownership;
mod processes;
mod regions;
mod transfers;
mod wire;
