//! The safe crate, on the device that `FLATVERBS_DEVICE` names.

mod blocks;
mod closing;
mod common;
mod connections;
mod futures;
mod groups;
mod messengers;
mod ownership;
mod pollers;
mod pools;
mod processes;
mod regions;
mod transfers;
mod wire;
