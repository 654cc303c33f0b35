"""What a Beam job needs when its executors are on other machines."""
