"""What demonstrations and models share: their files, and the behavior that they belong to."""
