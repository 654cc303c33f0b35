"""What the driver sends so that a worker can run the script's code without running the script."""
