"""The passes that know Beam. `planning.pass_list` gives their order."""
