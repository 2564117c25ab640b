"""What the front ends share: messages, the end of a build, the compiler wrapper."""
