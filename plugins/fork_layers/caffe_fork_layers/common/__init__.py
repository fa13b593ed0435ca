"""What several of the forks' layers share."""
