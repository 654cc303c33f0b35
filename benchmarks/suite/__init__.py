"""The same jobs on OnyxRunner, on Beam's own runner, on Spark and as a plain loop."""
