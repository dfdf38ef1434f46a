"""Keeps finished work under a key of all that could change it, for later jobs to take."""
