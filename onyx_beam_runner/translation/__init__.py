"""From a Beam pipeline to the Onyx IR."""
