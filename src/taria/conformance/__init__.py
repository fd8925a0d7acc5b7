"""The conformance suite: many small programs, each compared with JAX on a device. Private."""
