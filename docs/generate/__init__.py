"""The reference pages that come from the code. `make docs` rewrites them."""
