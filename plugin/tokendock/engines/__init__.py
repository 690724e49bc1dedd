"""Thin adapters, one for each engine."""
