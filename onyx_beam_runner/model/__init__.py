"""What the driver's plan tells the workers: operators, edge encodings and Beam's properties."""
