"""The layers that bring data into a net, and the commands that prepare it."""
