"""Rewrites of what IREE miscompiles or rejects, and refusals where there is no rewrite.

docs/design/legalization.md lists each pass with its fault.
"""
