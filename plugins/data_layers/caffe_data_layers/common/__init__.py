"""What several data layers share."""
