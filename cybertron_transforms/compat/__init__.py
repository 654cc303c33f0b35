"""This package's uses of Beam's private names, and the probes that check them."""
