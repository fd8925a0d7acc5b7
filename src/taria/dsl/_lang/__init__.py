"""The kernel language. `taria.lang` is its public face."""
