"""What several detection layers share."""
