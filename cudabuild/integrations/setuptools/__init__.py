"""The setuptools front end. Every setuptools build imports this, so it stays empty."""
