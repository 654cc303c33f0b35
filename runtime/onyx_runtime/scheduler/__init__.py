"""Every scheduling decision, as a pure state machine: events in, commands out."""
