"""Every use of Beam's private names, and the probes that check them on the installed Beam."""
