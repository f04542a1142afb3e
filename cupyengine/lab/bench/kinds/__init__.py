"""What each kind of suite measures, and along which axes."""
