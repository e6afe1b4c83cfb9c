"""Routines and background tasks: work that runs with nobody waiting."""
