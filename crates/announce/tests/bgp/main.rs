//! The speaker in network namespaces: against BIRD and FRR, and against a peer that follows a script.

mod routers;
mod script;
mod scripted;
mod wiring;
