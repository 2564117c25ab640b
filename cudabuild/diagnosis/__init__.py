"""Cause and fix for the failures whose own message gives neither."""
