"""The three services that the commands can look into."""
