"""Turns the uses that the analysis found into the source of an encoder and a decoder."""
