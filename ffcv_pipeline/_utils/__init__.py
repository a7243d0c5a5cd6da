"""Small tools that all packages share."""
