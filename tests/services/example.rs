//! The commands of docs/services.md find the faults of `examples/service`.
