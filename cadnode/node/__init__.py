"""The running node: wires the other packages together."""
