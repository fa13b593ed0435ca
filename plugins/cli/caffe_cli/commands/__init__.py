"""One plugin module for each subcommand. None imports torch until its command runs."""
