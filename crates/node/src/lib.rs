//! The agent: ties source, compile and the appliers together.
