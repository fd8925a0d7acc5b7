"""From DAGs to StableHLO, from kernels to MLIR, and from both to a .vmfb. Private."""
