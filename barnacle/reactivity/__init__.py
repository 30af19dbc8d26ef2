"""Chemical reactivity to 2A3 and DMS, from sequence."""
