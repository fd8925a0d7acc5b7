"""rANS for every target. A GPU thread codes one lane, and a CPU core a vector of them."""
