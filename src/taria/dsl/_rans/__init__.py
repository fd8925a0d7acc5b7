"""The rANS coder as ops, with their portable bodies. docs/design/rans.md specifies the format."""
