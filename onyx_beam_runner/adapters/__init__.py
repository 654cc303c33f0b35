"""The only modules that use Beam's private names, so that a new Beam is checked in one place."""
