"""Every private Paddle API and every patch, and nothing else."""
