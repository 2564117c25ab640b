"""Each translates one build system. Every setuptools build imports this, so it stays empty."""
