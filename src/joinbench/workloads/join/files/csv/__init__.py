"""One CSV file: find its `header`, then its `dialect`, then stream its rows with the `reader`."""
