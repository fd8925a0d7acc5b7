"""The field codec in the kernel language. Only compiling imports this, and with it JAX."""
