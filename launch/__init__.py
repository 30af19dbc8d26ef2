"""Where things run: this machine, Slurm, the container."""
