"""Shows the record of a build."""
