"""The rehearsal before a long job: all that it will need of the hardware, tried once and briefly."""
