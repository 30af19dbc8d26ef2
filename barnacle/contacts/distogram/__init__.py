"""The distogram network, its data and its training."""
