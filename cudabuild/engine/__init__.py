"""Targets as data: plan, compile, link and report. Nothing here prints."""
