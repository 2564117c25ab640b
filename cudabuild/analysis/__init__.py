"""From the compilers' text and binaries to rows."""
