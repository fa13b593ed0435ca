"""Small tools that work on a net from outside, through its public surface."""
