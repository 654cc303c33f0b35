"""The passes that know Beam."""
