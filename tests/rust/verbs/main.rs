//! Level 1 through `flatverbs-sys`. Every pointer in these tests is a `Rig`'s, and so is valid.

mod cm;
mod extended;
mod transports;
mod unsupported;
mod windows;
