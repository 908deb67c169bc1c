"""The loops that touch rows, for each kind of device."""
