"""From a definition to a running net: filter, wire, share, plan, run, and the `Net` that fronts them."""
