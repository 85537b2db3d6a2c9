"""Trains a population of members as one compiled, sharded program."""
